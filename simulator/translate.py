"""Translates a core's body to C++, as a function that can pause and carry on.

Every value lives in a frame that the engine keeps, and the function opens with a jump to the place
where it last paused.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from npu_ops.hardware.errors import BuildError
from npu_ops.simulator import arithmetic
from npu_ops.simulator.design import Core, Design
from npu_ops.simulator.mlir import Block, MemRef, Op, Value, unsupported
from npu_ops.simulator.timing.bodies import TRIP_CYCLES, op_cycles

PortKey = tuple[str, bool]  # a FIFO, and whether the core produces into it
_Key = TypeVar("_Key")

_FOREVER = 2**63 - 1  # the bound of the loop that IRON puts around a worker
_WAITS = ("aie.objectfifo.acquire", "aie.use_lock")
_RESHAPES = ("memref.cast", "memref.collapse_shape", "memref.expand_shape", "memref.reshape")
# IRON's kernel library renames a compiled function, to a digest of its flags and then its name.
_KERNEL_SYMBOL = re.compile(r"(?:[0-9a-f]{8}_)?([A-Za-z_]\w*)", re.ASCII)


class Body:
    """`text` names ports, buffers and locks by their order of use, so like cores share it."""

    def __init__(self, design: Design, core: Core) -> None:
        self.most_acquired: dict[PortKey, int] = {}
        self.buffers: dict[Value, int] = {}
        self.locks: dict[Value, int] = {}
        self.kernels: dict[str, str] = {}  # each one's declaration
        self._design = design
        self._declared_buffers = {op.results[0] for op in design.buffers}
        self._ports: dict[PortKey, int] = {}
        self._names = {op.results[0]: arithmetic.constant(op) for op in design.constants}
        self._windows: dict[Value, list[str]] = {}
        self._fields = ["int resume_at;"]
        self._lines: list[str] = []
        self._pauses = 0
        self._callers: list[str] = []

        self._block(core.op.regions[0])
        self.text = "\n".join(
            [
                f"struct Frame {{ {' '.join(self._fields)} }};",
                "Frame &f = *static_cast<Frame *>(worker.frame(sizeof(Frame)));",
                "npu_sim::Turn turn(worker);",
                "switch (f.resume_at) { case 0:;",
                *self._lines,
                "}",
                "return turn.pause(npu_sim::Pause::ended);",
            ]
        )

    def _block(self, block: Block) -> list[str]:
        """Translate a block, and return the values that its terminator passes on."""
        for op in block.ops:
            if op.name in ("scf.yield", "scf.condition", "func.return", "aie.end"):
                return [self._name(operand) for operand in op.operands]
            if cycles := op_cycles(op):
                self._lines.append(f"turn.spend({cycles});")
            self._op(op)
        return []

    def _op(self, op: Op) -> None:
        match op.name:
            case "arith.constant":
                self._names[op.results[0]] = arithmetic.constant(op)
            case name if name.startswith("arith."):
                operands = [self._name(operand) for operand in op.operands]
                self._define(op.results, [arithmetic.expression(op, operands)])
            case name if name in _RESHAPES or _reinterprets_in_place(op):
                self._define(op.results, [self._name(op.operands[0])])
            case "memref.load":
                self._define(op.results, [self._element(op.operands[0], op.operands[1:])])
            case "memref.store":
                stored, memref, *indices = op.operands
                self._lines.append(f"{self._element(memref, indices)} = {self._name(stored)};")
            case "scf.for":
                self._for(op)
            case "scf.while":
                self._while(op)
            case "scf.if":
                self._if(op)
            case "func.call":
                self._call(op)
            case "aie.objectfifo.acquire":
                self._acquire(op)
            case "aie.objectfifo.subview.access":
                self._access(op)
            case "aie.objectfifo.release":
                self._lines.append(f"worker.release({self._port(op, 0)}, {op['size']});")
            case "aie.use_lock":
                lock, *value = op.operands
                amount = self._name(value[0]) if value else op.get("value", 1)
                action = f"npu_sim::LockAction({op['action']})"
                self._wait_until(
                    f"worker.use_lock({_number(self.locks, lock)}, {action}, {amount})"
                )
            case _:
                raise unsupported(f"the op {op.name}")

    def _name(self, value: Value) -> str:
        if value in self._declared_buffers:
            return f"worker.buffer({_number(self.buffers, value)})"
        if value not in self._names:
            raise unsupported(f"this use of a value of type {value.type} in a core's body")
        return self._names[value]

    def _field(self, kind: str) -> str:
        self._fields.append(f"{kind} v{len(self._fields)};")
        return f"f.v{len(self._fields) - 1}"

    def _declare(self, values: Sequence[Value]) -> list[str]:
        for value in values:
            self._names[value] = self._field(arithmetic.cpp_type(value.type))
        return [self._names[value] for value in values]

    def _define(self, values: Sequence[Value], sources: Sequence[str]) -> list[str]:
        targets = self._declare(values)
        self._assign(targets, sources)
        return targets

    def _assign(self, targets: Sequence[str], sources: Sequence[str]) -> None:
        """All at once, since a loop may swap the values that it carries."""
        pairs = list(enumerate(zip(targets, sources, strict=True)))
        if len(pairs) == 1:
            self._lines.append(f"{targets[0]} = {sources[0]};")
        elif pairs:
            reads = " ".join(f"auto t{n} = {source};" for n, (_, source) in pairs)
            writes = " ".join(f"{target} = t{n};" for n, (target, _) in pairs)
            self._lines.append(f"{{ {reads} {writes} }}")

    def _pause(self, reason: str) -> tuple[str, str]:
        """A statement that pauses, and the label where the body then carries on."""
        self._pauses += 1
        pause = f"{{ f.resume_at = {self._pauses}; return turn.pause(npu_sim::Pause::{reason}); }}"
        return pause, f"case {self._pauses}:;"

    def _wait_until(self, attempt: str) -> None:
        pause, label = self._pause("blocked")
        self._lines.append(f"{label} if (!{attempt}) {pause}")

    def _end_loop(self) -> None:
        pause, label = self._pause("yielded")
        self._lines += [f"turn.spend({TRIP_CYCLES}); if (turn.is_over()) {pause} {label}", "}"]

    def _for(self, op: Op) -> None:
        op.refuse("unsignedCmp")
        start, stop, step, *initial = map(self._name, op.operands)
        (counter,) = self._declare(op.regions[0].arguments[:1])
        carried = self._define(op.regions[0].arguments[1:], initial)
        self._lines.append(f"for ({counter} = {start}; {counter} < {stop}; {counter} += {step}) {{")
        self._assign(carried, self._block(op.regions[0]))
        if stop == f"int64_t({_FOREVER}LL)" and not self._may_wait(op):
            # It would spin for ever and the array would never come to rest.
            self._lines.append("return turn.pause(npu_sim::Pause::ended);")
        self._end_loop()
        self._names.update(zip(op.results, carried, strict=True))

    def _may_wait(self, op: Op) -> bool:
        functions = self._design.functions
        return any(
            inner.name in _WAITS
            or (inner.name == "func.call" and self._may_wait(functions[inner["callee"]]))
            for inner in op.walk()
        )

    def _while(self, op: Op) -> None:
        before, after = op.regions
        carried = self._define(before.arguments, [self._name(each) for each in op.operands])
        self._lines.append("for (;;) {")
        condition, *passed = self._block(before)
        self._names.update(zip(op.results, self._define(after.arguments, passed), strict=True))
        self._lines.append(f"if (!{condition}) break;")
        self._assign(carried, self._block(after))
        self._end_loop()

    def _if(self, op: Op) -> None:
        results = self._declare(op.results)
        openings = f"if ({self._name(op.operands[0])}) {{", "} else {"
        for opening, region in zip(openings, op.regions, strict=False):
            self._lines.append(opening)
            self._assign(results, self._block(region))
        self._lines.append("}")

    def _call(self, op: Op) -> None:
        callee = op["callee"]
        if callee not in self._design.functions:
            raise BuildError(f"a core calls {callee}, which the design does not declare")
        function = self._design.functions[callee].regions[0]
        arguments = [self._name(operand) for operand in op.operands]
        if not function.ops:
            self._call_kernel(op, arguments)
            return
        if callee in self._callers:
            raise unsupported(f"recursion, as in {callee}")
        self._callers.append(callee)
        self._define(function.arguments, arguments)
        self._define(op.results, self._block(function))
        self._callers.pop()

    def _call_kernel(self, op: Op, arguments: list[str]) -> None:
        kernel = _c_name(op["callee"])
        if [_c_name(each) for each in self._design.functions].count(kernel) > 1:
            raise unsupported(f"two builds of the kernel {kernel} in one design")
        if len(op.results) > 1 or any(isinstance(result.type, MemRef) for result in op.results):
            raise unsupported(f"the kernel {kernel}, which returns more than a number")
        kinds = []
        for index, operand in enumerate(op.operands):
            is_memref = isinstance(operand.type, MemRef)
            kinds.append("void *" if is_memref else arithmetic.cpp_type(operand.type))
            if is_memref:
                arguments[index] = f"worker.argument({arguments[index]})"
        returned = arithmetic.cpp_type(op.results[0].type) if op.results else "void"
        self.kernels[kernel] = f'extern "C" {returned} {kernel}({", ".join(kinds)});'
        target = "".join(f"{name} = " for name in self._declare(op.results))
        call = f"{target}::{kernel}({', '.join(arguments)});"
        self._lines.append(f'worker.enter("{kernel}"); {call} worker.leave();')

    def _port(self, op: Op, acquired: int) -> int:
        key = op["objFifo_name"], op["port"] == 0
        self.most_acquired[key] = max(self.most_acquired.get(key, 0), acquired)
        return _number(self._ports, key)

    def _acquire(self, op: Op) -> None:
        port = self._port(op, op["size"])
        self._wait_until(f"worker.acquire({port}, {op['size']})")
        objects = [self._field("npu_sim::BufferId") for _ in range(op["size"])]
        self._lines += [f"{name} = worker.object({port}, {n});" for n, name in enumerate(objects)]
        # From mlir-aie 1.4.3 on, an acquire returns the objects themselves.
        if op.results and isinstance(op.results[0].type, MemRef):
            self._names.update(zip(op.results, objects, strict=True))
        else:
            self._windows.update(dict.fromkeys(op.results, objects))

    def _access(self, op: Op) -> None:
        objects = self._windows.get(op.operands[0], [])
        if not 0 <= op["index"] < len(objects):
            raise BuildError(f"a core uses object {op['index']} of {len(objects)} acquired")
        self._names[op.results[0]] = objects[op["index"]]

    def _element(self, memref: Value, indices: Sequence[Value]) -> str:
        shape, kind = memref.memref.shape, arithmetic.cpp_type(memref.memref.element)
        terms = [f"{self._name(i)} * {math.prod(shape[n + 1 :])}" for n, i in enumerate(indices)]
        place = f"worker.element({self._name(memref)}, {' + '.join(terms) or 0}, sizeof({kind}))"
        return f"*static_cast<{kind} *>({place})"


def library_source(bodies: Iterable[Body]) -> tuple[str, list[str]]:
    """One unit with each distinct body once, and the symbol of the body that each core runs."""
    texts: dict[str, int] = {}
    kernels: dict[str, str] = {}
    symbols = []
    for body in bodies:
        symbols.append(f"npu_sim_body{_number(texts, body.text)}")
        kernels |= body.kernels
    lines = [
        '#include "npu_sim/body.h"',
        # A hidden symbol cannot be left for the loader, so the linker reports a missing kernel.
        "#pragma GCC visibility push(hidden)",
        *kernels.values(),
        "#pragma GCC visibility pop",
    ]
    for text, index in texts.items():
        signature = f"npu_sim::Pause npu_sim_body{index}(npu_sim::Worker &worker)"
        lines.append(f"NPU_SIM_EXPORT {signature} {{\n{text}\n}}")
    return "\n".join([*lines, ""]), symbols


def _c_name(symbol: str) -> str:
    if found := _KERNEL_SYMBOL.fullmatch(symbol):
        return found[1]
    raise unsupported(f"the function {symbol!r}, whose name C does not allow")


def _number(numbers: dict[_Key, int], key: _Key) -> int:
    return numbers.setdefault(key, len(numbers))


def _reinterprets_in_place(op: Op) -> bool:
    return op.name == "memref.reinterpret_cast" and isinstance(op.results[0].type, MemRef)
