"""A function's loops: their blocks, their counters and what is known of their trip counts."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from npu_ops.simulator.cost.ir import CASTS, Block, Function, Statement, integer, value_of
from npu_ops.simulator.cost.markers import TRIPS_HINT

_LINEAR = CASTS | {"add", "sub", "or", "shl", "mul", "getelementptr"}


def is_linear(statement: Statement) -> bool:
    return statement.opcode in _LINEAR or statement.callee.startswith("llvm.ptrmask")


def base_and_offset(function: Function, value: str) -> tuple[str, int]:
    """A value as another plus a constant. The base of a constant is empty."""
    if (constant := integer(value)) is not None:
        return "", constant
    if statement := function.defined.get(value):
        is_bytes = statement.opcode == "getelementptr" and statement.values[0] == "i8"
        is_sum = statement.opcode == "add" or statement.text.startswith("disjoint")
        if (is_bytes or is_sum) and (step := integer(statement.values[-1])):
            base, offset = base_and_offset(function, statement.values[-2])
            return base, offset + step
    return value, 0


@dataclass(eq=False)
class Loop:
    header: Block
    latches: list[Block]
    blocks: set[Block]

    @cached_property
    def counters(self) -> set[str]:
        """Values that advance by a fixed step on each trip, and linear functions of them."""
        defined = self.header.function.defined
        inside = [each for each in self.header.function.statements() if each.block in self.blocks]
        phis = [each for each in self.header.statements if each.opcode == "phi" and each.bits <= 64]
        while True:
            found = {phi.result for phi in phis if phi.result}
            for each in inside:
                varying = [name for name in each.uses if defined[name].block in self.blocks]
                is_product = each.opcode in ("mul", "shl") and len(varying) > 1
                if each.result and is_linear(each) and found.issuperset(varying) and not is_product:
                    found.add(each.result)
            steady = [
                phi
                for phi in phis
                if found.issuperset(phi.incoming[latch.label] for latch in self.latches)
            ]
            if len(steady) == len(phis):
                return found
            phis = steady

    @cached_property
    def exit_test(self) -> Statement | None:
        """Of a loop of one block whose trips are known when it starts."""
        defined, branch = self.header.function.defined, self.header.statements[-1]
        test = defined[branch.uses[0]] if branch.opcode == "br" and branch.uses else None
        if len(self.blocks) > 1 or test is None or test.opcode != "icmp":
            return None
        varying = (name for name in test.uses if defined[name].block is self.header)
        return test if self.counters.issuperset(varying) else None

    @cached_property
    def constant_trips(self) -> int | None:
        if self.exit_test is None:
            return None
        function = self.header.function
        sides = [base_and_offset(function, value) for value in self.exit_test.values]
        for (counter, ahead), (limit_base, limit) in (sides, sides[::-1]):
            phi = function.defined.get(counter)
            if phi is None or phi.block is not self.header or len(phi.incoming) != 2:
                continue
            ends = {label == self.header.label: value for label, value in phi.incoming.items()}
            start_base, start = base_and_offset(function, ends[False])
            step_base, step = base_and_offset(function, ends[True])
            if start_base == limit_base and step_base == counter and step:
                return max(-((start + ahead - limit) // step) + 1, 1)
        return None

    @cached_property
    def _hints(self) -> list[list[str]]:
        metadata = self.header.function.metadata
        return [metadata.items_of(node) for node in self._properties]

    @cached_property
    def _properties(self) -> list[str]:
        node = self.latches[0].statements[-1].attached.get("llvm.loop")
        return self.header.function.metadata.items_of(node)[1:]

    @cached_property
    def promised_trips(self) -> int | None:
        """By min_iteration_count. A loop that has been unrolled has lost its promise."""
        promises = (hint for hint in self._hints if hint and TRIPS_HINT in hint[0])
        promise = next(promises, None)
        return int(value_of(promise[1])) if promise and not self.constant_trips else None

    @property
    def place(self) -> tuple[str, str]:
        """The source function, and the file and line."""
        metadata = self.header.function.metadata
        location = next(
            (node for node in self._properties if metadata.field(node, "line")),
            self.latches[0].statements[-1].attached.get("dbg"),
        )
        return place_of(self.header.function, location)


def place_of(function: Function, location: str | None) -> tuple[str, str]:
    metadata = function.metadata
    scope = metadata.field(location, "scope")
    file_name = metadata.field(metadata.field(scope, "file"), "filename") or "?"
    while scope and not metadata.field(scope, "name"):
        scope = metadata.field(scope, "scope")
    name = metadata.field(scope, "name") or function.name
    return name, f"{PurePath(file_name).name}:{metadata.field(location, 'line') or 0}"


def innermost_loops(function: Function) -> dict[Block, Loop]:
    """For each block in a loop, the smallest loop around it."""
    loops = [_loop(header, latches) for header, latches in _back_edges(function).items()]
    # A cycle with a second way in reaches back to the entry. Its blocks are priced as no loop's.
    entry = next(iter(function.blocks.values()))
    loops = [loop for loop in loops if entry not in loop.blocks]
    loops.sort(key=lambda loop: -len(loop.blocks))
    return {block: loop for loop in loops for block in loop.blocks}


def _back_edges(function: Function) -> dict[Block, list[Block]]:
    entry = next(iter(function.blocks.values()))
    path, seen = {entry: iter(entry.successors)}, {entry}
    latches: dict[Block, list[Block]] = {}
    while path:
        block = next(reversed(path))
        successor = next(path[block], None)
        if successor is None:
            del path[block]
        elif successor in path:
            latches.setdefault(successor, []).append(block)
        elif successor not in seen:
            seen.add(successor)
            path[successor] = iter(successor.successors)
    return latches


def _loop(header: Block, latches: list[Block]) -> Loop:
    blocks, waiting = {header}, list(latches)
    while waiting:
        if (block := waiting.pop()) not in blocks:
            blocks.add(block)
            waiting += header.function.predecessors[block]
    return Loop(header, latches, blocks)
