"""Which bank of registers holds each vector, and how many more a block needs than there are."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from npu_ops.hardware.sizes import ceildiv
from npu_ops.simulator.cost.constants import REGISTER_BITS, Bank, Instruction
from npu_ops.simulator.cost.ir import Block, Function, Statement
from npu_ops.simulator.cost.markers import operation_of

SMALLEST_VECTOR_BITS = 128

_MULTIPLY_ADDS = frozenset({"integer_mac", "float_mac", "block_mac"})
_BLOCK_MAKERS = frozenset({"to_blocks", "load_blocks"})


def is_vector(statement: Statement) -> bool:
    return statement.bits >= SMALLEST_VECTOR_BITS


def is_renaming(statement: Statement) -> bool:
    """Casts, and taking rows apart or joining them, which LLVM spells in many ways."""
    return is_vector(statement) and statement.opcode not in ("call", "load", "store", "phi")


def reads_as_sums(statement: Statement, name: str) -> bool:
    """Whether a multiply-add takes this operand from an accumulator."""
    operation = operation_of(statement)
    if operation is None or operation.name not in _MULTIPLY_ADDS:
        return False
    is_addition = len(statement.values) == 2
    return is_addition or (len(statement.values) == 3 and name == statement.values[0])


class Banks:
    """Vectors that renamings and phis connect are kept in one bank."""

    def __init__(self, function: Function, operations: Mapping[str, Instruction]) -> None:
        self._function, self._operations = function, operations
        self._parents: dict[str, str] = {}
        for statement in function.statements():
            if statement.result and (is_renaming(statement) or statement.opcode == "phi"):
                for name in self._vectors_used(statement):
                    self._parents[self._group(name)] = self._group(statement.result)
        self._made: dict[str, set[Bank]] = defaultdict(set)
        self._wanted: dict[str, set[Bank]] = defaultdict(set)
        self._blocks: set[str] = set()
        for statement in function.statements():
            if (operation := operation_of(statement)) and statement.result:
                self._made[self._group(statement.result)].add(operations[operation.name].result)
                if operation.name in _BLOCK_MAKERS:
                    self._blocks.add(self._group(statement.result))
                for name in self._vectors_used(statement):
                    self._wanted[self._group(name)].add(self._wants(statement, name))

    def bank(self, name: str) -> Bank:
        group = self._group(name)
        made, wanted = self._made[group], self._wanted[group]
        is_sums = Bank.ACCUMULATOR in made or (not made and wanted == {Bank.ACCUMULATOR})
        return Bank.ACCUMULATOR if is_sums else Bank.VECTOR

    def registers(self, name: str) -> int:
        # The model's rows of bfp16 are wider than the chip's one register.
        if self._group(name) in self._blocks:
            return 1
        return ceildiv(self._function.defined[name].bits, REGISTER_BITS)

    def crossings(self, statement: Statement) -> Iterator[str]:
        """The operands and the result of an operation that are in the other bank."""
        operation = operation_of(statement)
        assert operation and statement.result
        if is_vector(statement):
            made = self._operations[operation.name].result
            yield from [statement.result] * (made is not self.bank(statement.result))
        for name in self._vectors_used(statement):
            is_local = self._function.defined[name].block is statement.block
            if is_local and self._wants(statement, name) is not self.bank(name):
                yield name

    def peak(
        self,
        block: Block,
        repeats: bool,
        written: Callable[[Statement], int],
        read: Callable[[Statement], int],
    ) -> Counter[Bank]:
        """The most registers that are live at once, given when statements write and read."""
        defined = self._function.defined
        end = max(map(written, block.statements)) + 1
        owners: dict[str, set[str]] = {}
        last_read: dict[str, int] = defaultdict(int)
        for statement in block.statements:
            if statement.opcode == "phi":
                continue
            used = {each for n in self._vectors_used(statement) for each in owners.get(n, {n})}
            if statement.result and is_renaming(statement):
                owners[statement.result] = used
                continue
            for name in used:
                is_invariant = repeats and defined[name].block is not block
                last_read[name] = max(last_read[name], end if is_invariant else read(statement))
        for statement in filter(is_vector, block.statements):
            if statement.result and statement.opcode != "phi" and outlives_block(statement):
                last_read |= dict.fromkeys(owners.get(statement.result, {statement.result}), end)
        changes = []
        for name, last in last_read.items():
            maker = defined[name]
            first = written(maker) if maker.block is block and maker.opcode != "phi" else -1
            if first < last:
                changes += [
                    (first, self.registers(name), name),
                    (last, -self.registers(name), name),
                ]
        live, peak = Counter[Bank](), Counter[Bank]()
        for _, change, name in sorted(changes):
            live[self.bank(name)] += change
            peak |= live
        return peak

    def _wants(self, statement: Statement, name: str) -> Bank:
        operation = operation_of(statement)
        assert operation
        is_sums = reads_as_sums(statement, name)
        return Bank.ACCUMULATOR if is_sums else self._operations[operation.name].operands

    def _vectors_used(self, statement: Statement) -> list[str]:
        return [name for name in statement.uses if is_vector(self._function.defined[name])]

    def _group(self, name: str) -> str:
        while (parent := self._parents.get(name, name)) != name:
            name = parent
        return name


def outlives_block(statement: Statement) -> bool:
    users = statement.block.function.users[statement.result]
    return any(user.block is not statement.block or user.opcode == "phi" for user in users)
