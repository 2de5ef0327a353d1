"""Which instructions of the chip each statement of the IR becomes."""

from collections import Counter
from functools import cache

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.sizes import ceildiv
from npu_ops.simulator.cost import constants as costs
from npu_ops.simulator.cost.constants import Bank, Instruction, Slot
from npu_ops.simulator.cost.ir import CASTS, Function, Statement, bits_of, integer
from npu_ops.simulator.cost.loops import Loop, innermost_loops, is_linear
from npu_ops.simulator.cost.markers import operation_of
from npu_ops.simulator.cost.registers import SMALLEST_VECTOR_BITS, Banks, is_renaming, is_vector

FREE = Instruction({}, 0)

_NO_CODE = frozenset({"phi", "alloca", "freeze", "br", "ret", "unreachable", "extractvalue"})
_NO_CODE_CALLS = ("llvm.lifetime", "llvm.assume", "llvm.experimental", "llvm.ptrmask")
_MEMORY_CALLS = ("llvm.memcpy", "llvm.memmove", "llvm.memset")
_FLOAT_ROUTINES = {
    "fmul": "float multiply",
    "fdiv": "float divide",
    "frem": "float divide",
    "fcmp": "float compare",
    **dict.fromkeys(("sitofp", "uitofp", "fptosi", "fptoui"), "float conversion"),
}
# The shifts unpack an index from a small struct, which the host passes in one 64-bit register.
_ALSO_IN_ADDRESSES = frozenset({"phi", "icmp", "and", "ashr", "lshr"})
_JOINS_LOAD = {"widen": Slot.LOAD_A, "unpack": Slot.LOAD}
_JOINS_STORE = frozenset({"narrow", "pack"})


def repeated(instruction: Instruction, times: int) -> Instruction:
    """Independent copies, issued back to back."""
    slots = {slot: cycles * times for slot, cycles in instruction.slots.items()}
    extra = max(slots.values()) - max(instruction.slots.values())
    return instruction._replace(slots=slots, latency=instruction.latency + extra)


def chained(*instructions: Instruction) -> Instruction:
    slots = sum((Counter(each.slots) for each in instructions), Counter[Slot]())
    return Instruction(slots, sum(each.latency for each in instructions))


class Selector:
    def __init__(self, function: Function, chip: Chip) -> None:
        self.core = costs.CORES[chip]
        self.loops = innermost_loops(function)
        self._function = function
        self._operations = costs.OPERATIONS | {"float_product": self.core.float_product}
        self.banks = Banks(function, self._operations)
        self._moved: set[tuple[str, str]] = set()
        self._is_address_math = cache(self._feeds_only_addresses)

    def routine(self, statement: Statement) -> str | None:
        """The library routine that the statement calls, if any."""
        opcode = statement.opcode
        if "double" in statement.text.split() and opcode not in ("load", "store", "phi", "select"):
            return "double"
        if statement.callee.startswith(_MEMORY_CALLS):
            return None if integer(statement.values[2]) is not None else "memory"
        if opcode in ("sdiv", "srem", "udiv", "urem"):
            is_by_constant = opcode[0] == "u" and integer(statement.values[1]) is not None
            return "multiply64" if is_by_constant else "divide"
        if opcode == "mul" and statement.bits == 64 and not self._is_address_math(statement):
            return "multiply64"
        return _FLOAT_ROUTINES.get(opcode)

    def is_call(self, statement: Statement) -> bool:
        is_function = statement.opcode == "call" and not statement.callee.startswith("llvm.")
        return is_function or self.routine(statement) is not None

    def select(self, statement: Statement) -> Instruction:
        """For any statement but a call."""
        if operation_of(statement):
            return self._operation(statement)
        if statement.opcode in _NO_CODE or statement.callee.startswith(_NO_CODE_CALLS):
            return FREE
        if statement.opcode == "load":
            return self._load(statement)
        if statement.opcode == "store":
            return self._store(statement)
        if statement.callee.startswith(_MEMORY_CALLS):
            return self._copy(statement)
        if is_renaming(statement):
            return self._renaming(statement)
        loop = self.loops.get(statement.block)
        return (
            FREE if loop and self._is_loop_machinery(statement, loop) else self._scalar(statement)
        )

    def accesses(self, bits: int) -> int:
        return ceildiv(bits, self.core.access_bits)

    def _operation(self, statement: Statement) -> Instruction:
        operation = operation_of(statement)
        assert operation
        if self._partner(statement):
            own = FREE
        else:
            own = repeated(self._operations[operation.name], operation.repeats)
        moves = {(statement.block.label, name) for name in self.banks.crossings(statement)}
        registers = sum(self.banks.registers(name) for _, name in moves - self._moved)
        self._moved |= moves
        return chained(repeated(costs.BANK_MOVE, registers), own) if registers else own

    def _partner(self, statement: Statement) -> Statement | None:
        """The load or store that a conversion is part of."""
        operation = operation_of(statement)
        if operation is None:
            return None
        if operation.name in _JOINS_LOAD:
            source = self._function.defined.get(statement.values[0])
            while source and source.opcode == "bitcast":
                source = self._function.defined.get(source.values[0])
            if source and source.opcode == "load" and self._sole_user(source) is statement:
                return source
        user = self._sole_user(statement) if operation.name in _JOINS_STORE else None
        return user if user and user.opcode == "store" else None

    def _sole_user(self, statement: Statement) -> Statement | None:
        users = self._function.users[statement.result]
        if len(users) != 1 or users[0].block is not statement.block:
            return None
        return self._sole_user(users[0]) if users[0].opcode == "bitcast" else users[0]

    def _load(self, statement: Statement) -> Instruction:
        assert statement.result
        user = self._sole_user(statement)
        joined = operation_of(user) if user and self._partner(user) is statement else None
        if joined:
            port = _JOINS_LOAD[joined.name]
        elif is_vector(statement) and self.banks.bank(statement.result) is Bank.VECTOR:
            port = Slot.LOAD
        else:
            port = Slot.LOAD_A
        count = max(self.accesses(statement.bits), joined.repeats if joined else 1)
        latency = costs.LOAD_LATENCY + ceildiv(count, costs.PER_CYCLE[port]) - 1
        return Instruction({Slot.LOAD: count, port: count}, latency)

    def _store(self, statement: Statement) -> Instruction:
        if statement.bits < 32:
            return costs.NARROW_STORE
        source = self._function.defined.get(statement.values[0])
        joined = operation_of(source) if source and self._partner(source) is statement else None
        count = max(self.accesses(statement.bits), joined.repeats if joined else 1)
        return Instruction({Slot.STORE: count}, count)

    def _copy(self, statement: Statement) -> Instruction:
        """A copy or fill of a known size: in vectors if it is aligned for them, or in words."""
        bits = 8 * int(statement.values[2])
        alignments = (piece.partition("align ")[2].split()[:1] for piece in statement.pieces[:2])
        is_aligned = all(int(found[0]) >= 32 for found in alignments if found)
        count = self.accesses(bits) if is_aligned else ceildiv(bits, 32)
        if "memset" in statement.callee:
            return Instruction({Slot.STORE: count}, count)
        return Instruction({Slot.LOAD: count, Slot.STORE: count}, costs.LOAD_LATENCY + count)

    def _renaming(self, statement: Statement) -> Instruction:
        """Halves of a register have names of their own, but quarters do not."""
        if statement.opcode == "select" and statement.result and bits_of(statement.text) == 1:
            return repeated(costs.OPERATIONS["vector_alu"], self.banks.registers(statement.result))
        sizes = {statement.bits, bits_of(statement.text)}
        is_quarter = len(sizes) == 2 and min(sizes) == SMALLEST_VECTOR_BITS
        return costs.OPERATIONS["shuffle"] if is_quarter else FREE

    def _scalar(self, statement: Statement) -> Instruction:
        opcode = statement.opcode
        if opcode == "getelementptr":
            indices = [value for value in statement.values[2:] if integer(value) is None]
            scaling = [costs.SCALAR_OPERATION] * (statement.values[0] != "i8")
            return chained(*[*scaling, costs.POINTER_MOVE] * len(indices))
        if opcode in ("ptrtoint", "ptrtoaddr", "inttoptr"):
            return costs.POINTER_MOVE
        if opcode in CASTS:
            return FREE
        if opcode in ("fadd", "fsub"):
            return costs.SCALAR_FLOAT_ADD
        if opcode == "mul":
            return costs.SCALAR_MULTIPLY
        if opcode == "switch":
            return repeated(costs.SCALAR_OPERATION, max(statement.text.count("label") - 1, 1))
        # The host's addresses have 64 bits, but the chip's have 20.
        is_pair = statement.bits == 64 and not self._is_address_math(statement)
        is_extremum = statement.callee.startswith(
            ("llvm.smin", "llvm.smax", "llvm.umin", "llvm.umax")
        )
        return repeated(costs.SCALAR_OPERATION, 2 if is_pair or is_extremum else 1)

    def _is_loop_machinery(self, statement: Statement, loop: Loop) -> bool:
        """Loads and stores step their own pointers, and the hardware counts an innermost loop."""
        if statement is loop.exit_test:
            return True
        is_counter = statement.result in loop.counters
        return is_counter and len(loop.blocks) == 1 and self._is_address_math(statement)

    def _feeds_only_addresses(self, first: Statement) -> bool:
        """Whether a value ends up only in addresses and in tests that end loops."""
        reached = [first]
        for statement in reached:
            if statement.opcode == "getelementptr" or statement.opcode == "icmp":
                continue
            users = self._function.users[statement.result]
            if not all(is_linear(u) or u.opcode in _ALSO_IN_ADDRESSES for u in users):
                return False
            reached += [user for user in users if user not in reached]
        return True
