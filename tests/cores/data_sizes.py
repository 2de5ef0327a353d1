"""The stack and the constants that kernels need, estimated from their LLVM IR."""

import re
from collections import Counter

from npu_ops.hardware.sizes import ceildiv, round_up
from npu_ops.simulator.cost.constants import REGISTER_BITS
from npu_ops.simulator.cost.ir import bits_of, split_commas
from npu_ops.simulator.cost.registers import is_vector
from npu_ops.simulator.cost.selection import Selector

# From Peano's AIE2CallingConv.td: a call keeps the link register and ten scalar registers, and no
# vector. Arguments past the sixth may go on the stack.
_SAVED_BYTES = 11 * 4
_SAVED_SCALARS = 10
_ARGUMENTS_IN_REGISTERS = 6
_SCALAR_REGISTERS = 32
_FRAME_ALIGNMENT = 64
# Assumed: the frames of the start-up code and the worker's loop.
WORKER_FRAME_BYTES = 128
# From mlir-aie's CompilerRtStackFrames.inc, for the routines that do not take doubles.
_ROUTINE_FRAME_BYTES = 64

_NAMED_TYPE = re.compile(r"^(%.*) = type (.*)", re.MULTILINE)
# The other constants are the messages and tables of our model of aie_api.
_CONSTANT = re.compile(r"^@(?!\.str|_ZN7npu_sim|_ZN3aie)\S+ = [\w ]*constant (.*)", re.MULTILINE)
_ALIGNMENT = re.compile(r".*, align (\d+)")


class Types:
    """Sizes of a module's types on the chip, where a pointer takes 4 bytes."""

    def __init__(self, ir):
        self._named = dict(_NAMED_TYPE.findall(ir))

    def packed_bytes(self, declarations):
        """Of objects laid end to end. Each text starts with a type and ends with an alignment."""
        used = 0
        for text in declarations:
            used = round_up(used, int(_ALIGNMENT.match(text)[1])) + self._layout(text)[0]
        return used

    def _layout(self, text):
        """The size and alignment of the type that the text starts with."""
        if named := re.match(r'%(?:"[^"]*"|[\w.$]+)', text):
            return self._layout(self._named[named[0]])
        if array := re.match(r"\[(\d+) x (.*)", text):
            size, alignment = self._layout(array[2])
            return int(array[1]) * size, alignment
        if structure := re.match(r"(<?)\{(.*)", text):
            used, widest = 0, 1
            for size, alignment in map(self._layout, filter(None, split_commas(structure[2]))):
                alignment = 1 if structure[1] else alignment
                used, widest = round_up(used, alignment) + size, max(widest, alignment)
            return round_up(used, widest), widest
        size = ceildiv(bits_of(text), 8)
        return size, min(size, _FRAME_ALIGNMENT)


def constant_bytes(ir):
    """The linker puts them in the L1 that the stack and the buffers leave."""
    return Types(ir).packed_bytes(_CONSTANT.findall(ir))


def stack_depths(functions, types, chip):
    """For each function, the bytes of its frame and of the deepest chain of calls from it."""
    depths = {}

    def depth(function, callers):
        if function in callers:
            raise RecursionError(f"{function.name} calls itself, so its stack has no bound")
        if function.name not in depths:
            selector = Selector(function, chip)
            calls = set(filter(selector.is_call, function.statements()))
            below = (
                depth(functions[call.callee], [*callers, function])
                if call.callee in functions
                else _ROUTINE_FRAME_BYTES
                for call in calls
            )
            frame = _frame_bytes(function, calls, selector, types)
            depths[function.name] = frame + max(below, default=0)
        return depths[function.name]

    return {name: depth(function, []) for name, function in functions.items()}


def _frame_bytes(function, calls, selector, types):
    """No two local objects are taken to share a place."""
    local = types.packed_bytes(s.text for s in function.statements() if s.opcode == "alloca")
    passed = max((len(call.pieces) - _ARGUMENTS_IN_REGISTERS for call in calls), default=0)
    spilled = _spilled_bytes(function, calls, selector)
    return round_up(_SAVED_BYTES + local + 4 * max(passed, 0) + spilled, _FRAME_ALIGNMENT)


def _spilled_bytes(function, calls, selector):
    """At the worst point: what lives across a call, or what the registers cannot hold."""
    needs = {
        name: (selector.banks.bank(name), selector.banks.registers(name) * REGISTER_BITS // 8)
        if is_vector(statement)
        else ("scalar", 4)
        for name, statement in function.defined.items()
    }
    room = {bank: count * REGISTER_BITS // 8 for bank, count in selector.core.registers.items()}
    room["scalar"] = 4 * _SCALAR_REGISTERS
    room_across_call = {"scalar": 4 * _SAVED_SCALARS}
    worst = 0
    for block, live in _live_at_ends(function).items():
        held = Counter()
        for name in live:
            held[needs[name][0]] += needs[name][1]
        for statement in reversed(block.statements):
            if statement.result in live:
                live.remove(statement.result)
                held[needs[statement.result][0]] -= needs[statement.result][1]
            kept = room_across_call if statement in calls else room
            worst = max(worst, sum(max(size - kept.get(bank, 0), 0) for bank, size in held.items()))
            for name in set(statement.uses) - live if statement.opcode != "phi" else ():
                live.add(name)
                held[needs[name][0]] += needs[name][1]
    return worst


def _live_at_ends(function):
    """For each block, the values that are still needed when it ends."""
    live = {block: set() for block in function.blocks.values()}
    for statement in function.statements():
        if statement.opcode == "phi":
            incoming = statement.incoming.items()
            ends = [(n, function.blocks[label]) for label, n in incoming if n in function.defined]
        else:
            earlier = [
                n for n in statement.uses if function.defined[n].block is not statement.block
            ]
            ends = [(n, block) for n in earlier for block in function.predecessors[statement.block]]
        for name, block in ends:
            if name not in live[block]:
                live[block].add(name)
                if function.defined[name].block is not block:
                    ends += [(name, before) for before in function.predecessors[block]]
    return live
