"""Places a block's instructions in cycles, and overlaps a loop's trips where Peano would."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from npu_ops.hardware.sizes import ceildiv
from npu_ops.simulator.cost import constants as costs
from npu_ops.simulator.cost.constants import Instruction, Slot
from npu_ops.simulator.cost.ir import Block, Statement
from npu_ops.simulator.cost.loops import Loop
from npu_ops.simulator.cost.markers import operation_of
from npu_ops.simulator.cost.ordering import Access, access_of, conflict
from npu_ops.simulator.cost.registers import is_vector, outlives_block, reads_as_sums
from npu_ops.simulator.cost.selection import Selector


class BlockCost(NamedTuple):
    cycles: int  # each time that the block runs
    entry_cycles: int  # each time that its loop starts
    code_bytes: int
    bound: str
    slots: Counter[Slot]


@dataclass(eq=False)
class _Node:
    statement: Statement
    instruction: Instruction
    access: Access | None
    after: list[tuple["_Node", int]] = field(default_factory=list)  # with the cycles to wait
    start: int = 0
    done: int = 0  # the cycle after its last instruction issues

    @property
    def ready(self) -> int:
        return max(self.start + self.instruction.latency, self.done)


def price(block: Block, selector: Selector) -> BlockCost:
    calls = [statement for statement in block.statements if selector.is_call(statement)]
    runs = [_schedule(run, selector) for run in _between_calls(block, calls)]
    nodes = [node for run in runs for node in run]
    loop = selector.loops.get(block)
    is_counted = loop is not None and loop.exit_test is not None and not calls
    spills = _spills(block, nodes, selector, repeats=is_counted) if not calls else Counter[Slot]()
    slots = sum((Counter(node.instruction.slots) for node in nodes), spills.copy())
    if loop and is_counted:
        return _price_loop(loop, nodes, slots, spills)
    # Whatever precedes a call has finished before it.
    cycles = sum(max((node.ready for node in run), default=0) for run in runs[:-1])
    cycles += len(calls) * costs.BRANCH_CYCLES + _length_with_branch(block, runs[-1])
    cycles += _busiest(spills)[0]
    routines = [routine for routine in map(selector.routine, calls) if routine]
    in_library = sum(costs.LIBRARY_CYCLES[routine] for routine in routines)
    bound = f"library call ({routines[0]})" if routines else "call" if calls else "branches"
    return BlockCost(cycles + in_library, 0, _code_bytes(slots, cycles), bound, slots)


def _between_calls(block: Block, calls: list[Statement]) -> list[list[Statement]]:
    runs: list[list[Statement]] = [[]]
    for statement in block.statements:
        if statement in calls:
            runs.append([])
        else:
            runs[-1].append(statement)
    return runs


def _schedule(statements: list[Statement], selector: Selector) -> list[_Node]:
    """List scheduling: whatever has the longest chain after it goes first."""
    nodes = _dependence_graph(statements, selector)
    height = {node: node.instruction.latency for node in nodes}
    for node in reversed(nodes):
        for earlier, wait in node.after:
            height[earlier] = max(height[earlier], height[node] + max(wait, 0))
    taken: dict[Slot, Counter[int]] = defaultdict(Counter)
    for node in sorted(nodes, key=lambda node: -height[node]):
        earliest = max([0, *(earlier.start + wait for earlier, wait in node.after)])
        node.start = node.done = earliest
        for slot, cycles in node.instruction.slots.items():
            cycle, used, room = earliest, taken[slot], costs.PER_CYCLE[slot]
            for _ in range(cycles):
                while used[cycle] == room:
                    cycle += 1
                used[cycle] += 1
            node.done = max(node.done, cycle + 1)
            node.start = max(node.start, cycle + 1 - ceildiv(cycles, room))
    return nodes


def _dependence_graph(statements: list[Statement], selector: Selector) -> list[_Node]:
    nodes: dict[Statement, _Node] = {}
    accessors: list[tuple[_Node, Access]] = []
    for statement in statements:
        node = _Node(statement, selector.select(statement), access_of(statement))
        for name in statement.uses if statement.opcode != "phi" else ():
            if maker := nodes.get(statement.block.function.defined[name]):
                node.after.append((maker, _wait_for(maker, statement, name)))
        if node.access:
            node.after += [
                (earlier, earlier.instruction.latency if access.writes else 0)
                for earlier, access in accessors
                if conflict(access, node.access, in_one_trip=True)
            ]
            accessors.append((node, node.access))
        nodes[statement] = node
    return list(nodes.values())


def _wait_for(maker: _Node, user: Statement, name: str) -> int:
    """It can be negative after a renaming, whose own operand may then arrive that much later."""
    return maker.instruction.latency - (costs.SUMS_READ_LATE if reads_as_sums(user, name) else 0)


def _length_with_branch(block: Block, nodes: list[_Node]) -> int:
    """Independent work fills the delay slots, and the last results land during the next block."""
    issued = max(node.done for node in nodes)
    results = (node.ready for node in nodes if outlives_block(node.statement))
    branch = 0 if _falls_through(block) else nodes[-1].start + costs.BRANCH_CYCLES
    return max(issued, branch, *results)


def _falls_through(block: Block) -> bool:
    """Of the blocks that lead only to one same block, the first can be placed before it."""
    if len(block.successors) != 1:
        return False
    rivals = block.function.predecessors[block.successors[0]]
    return block is next(each for each in rivals if len(each.successors) == 1)


def _price_loop(
    loop: Loop, nodes: list[_Node], slots: Counter[Slot], spills: Counter[Slot]
) -> BlockCost:
    length = max(node.done for node in nodes) + _busiest(spills)[0]
    busiest, slot = _busiest(slots)
    bounds = [
        (busiest, slot.value + (", with spills" if spills[slot] else "")),
        *_stream_bounds(nodes, slots),
        _staging_bound(nodes),
        *_recurrences(nodes),
    ]
    interval, bound = max(bounds, key=lambda each: each[0])
    trips = loop.constant_trips or loop.promised_trips
    if interval > costs.MAX_PIPELINED_INTERVAL:
        bound += ", too long to pipeline"
        trips = 1
    elif interval > costs.MAX_MODULO_INTERVAL:
        interval = max(interval, min(math.ceil(interval * costs.LATE_PIPELINE_SLACK), length))
        bound += ", too long to pipeline tightly"
    overlapped = next(each for each in count(max(interval, 1)) if _fits(length, each, trips or 1))
    if overlapped > interval and "too long" not in bound:
        bound = "latency, too few stages" if trips else "latency, trip count unknown"
    stages = ceildiv(length, overlapped)
    drain = max(node.ready for node in nodes if not node.access or not node.access.writes)
    entry = costs.LOOP_SETUP_CYCLES + max(length, drain) - min(overlapped, length)
    entry = max(entry - _hidden_entry_cycles(loop), 0)
    code_bytes = _code_bytes(slots, overlapped) * max(stages, 1) + 2 * costs.CODE_ALIGNMENT
    return BlockCost(overlapped, entry, code_bytes, bound, slots)


def _stream_bounds(nodes: list[_Node], slots: Counter[Slot]) -> list[tuple[int, str]]:
    """All loads of a bfp16 stream take one port, so the second stream's take port A."""
    loads = Counter[str]()
    for node in nodes:
        if node.access and _is(node, "load_blocks"):
            loads[node.access.base] += node.instruction.slots[Slot.LOAD]
    most, second, *_ = [*sorted(loads.values(), reverse=True), 0, 0]
    return [(most, "a bfp16 stream"), (slots[Slot.LOAD_A] + second, Slot.LOAD_A.value)]


def _staging_bound(nodes: list[_Node]) -> tuple[int, str]:
    """Operands take turns in the accumulators that hold no sums, on their way to bfp16."""
    products = {node for node in nodes if _is(node, "block_mac")}
    operands = {earlier for node in products for earlier, _ in node.after}
    sums = len(products - operands)
    staged = sum(_is(node, "to_blocks") for node in operands)
    spare = max(costs.BLOCK_ACCUMULATORS - sums, 1)
    return costs.STAGING_CYCLES * (ceildiv(staged, spare) + bool(staged)), "conversions to bfp16"


def _is(node: _Node, name: str) -> bool:
    operation = operation_of(node.statement)
    return operation is not None and operation.name == name


def _hidden_entry_cycles(loop: Loop) -> int:
    """A loop is set up, and starts to load, while the block before it waits for its own vectors."""
    before = set(loop.header.function.predecessors[loop.header]) - loop.blocks
    waits = all(
        len(block.successors) == 1
        and any(each.opcode == "load" and is_vector(each) for each in block.statements)
        for block in before
    )
    return costs.LOOP_SETUP_CYCLES + costs.LOAD_LATENCY if waits else 0


def _fits(length: int, interval: int, trips: int) -> bool:
    is_deep = interval < costs.DEEP_PIPELINE_INTERVAL
    return ceildiv(length, interval) <= (trips if is_deep else min(trips, costs.MAX_STAGES))


def _recurrences(nodes: list[_Node]) -> list[tuple[int, str]]:
    """The cycles that each chain from one trip into the next takes."""
    by_result = {node.statement.result: node for node in nodes}
    writers = [(node, node.access) for node in nodes if node.access and node.access.writes]
    found = []
    for index, first in enumerate(nodes):
        if first.statement.opcode == "phi":
            carried = by_result.get(first.statement.incoming[first.statement.block.label])
            lasts, cause = [carried] if carried else [], "a value carried between trips"
        elif first.access and not first.access.writes:
            lasts = [
                w for w, access in writers if conflict(access, first.access, in_one_trip=False)
            ]
            is_memory = first.access.base != "modes"
            cause = "a load that may alias a store" if is_memory else "mode changes"
        else:
            continue
        if lasts:
            distance = _longest_paths(nodes[index:])
            ends = (distance[last] + last.instruction.latency for last in lasts if last in distance)
            found.append((max(ends, default=0), cause))
    return found


def _longest_paths(nodes: list[_Node]) -> dict[_Node, int]:
    """From the first node."""
    distance = {nodes[0]: 0}
    for node in nodes[1:]:
        paths = [distance[earlier] + wait for earlier, wait in node.after if earlier in distance]
        if paths:
            distance[node] = max(paths)
    return distance


def _spills(block: Block, nodes: list[_Node], selector: Selector, repeats: bool) -> Counter[Slot]:
    """A store and a load for each register too many, in the better of two orders."""
    scheduled = {node.statement: node for node in nodes}
    position = {statement: index for index, statement in enumerate(block.statements)}
    as_written = selector.banks.peak(block, repeats, position.__getitem__, position.__getitem__)
    as_scheduled = selector.banks.peak(
        block, repeats, lambda each: scheduled[each].ready, lambda each: scheduled[each].start
    )
    excess = ((as_written & as_scheduled) - Counter(selector.core.registers)).total()
    accesses = excess * selector.accesses(costs.REGISTER_BITS)
    accesses += _excess_streams(nodes) * costs.STREAM_SPILL_ACCESSES
    return +Counter({Slot.LOAD: accesses, Slot.STORE: accesses})


def _excess_streams(nodes: list[_Node]) -> int:
    """Addresses a constant apart are taken for one stream that seeks."""
    bases = defaultdict(set)
    for node in nodes:
        if node.access and (operation := operation_of(node.statement)):
            bases[operation.name].add(node.access.base)
    return sum(max(len(bases[name]) - room, 0) for name, room in costs.STREAM_REGISTERS.items())


def _busiest(slots: Counter[Slot]) -> tuple[int, Slot]:
    loads = ((ceildiv(slots[slot], costs.PER_CYCLE[slot]), slot) for slot in Slot)
    return max(loads, key=lambda each: each[0])


def _code_bytes(slots: Counter[Slot], cycles: int) -> int:
    instructions = slots.total() - slots[Slot.LOAD_A]
    idle = max(cycles - instructions, 0)
    return instructions * costs.INSTRUCTION_BYTES + idle * costs.NOP_BYTES
