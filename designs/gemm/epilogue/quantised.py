"""The epilogue of a quantised product, whose stages also work on integers and on 8-bit codes."""

from collections.abc import Callable
from functools import lru_cache

from npu_ops.designs.gemm.commands.element_wise import Op, Rescaling, Rounding, Term
from npu_ops.designs.gemm.epilogue.instructions import SATURATING, Code, Value
from npu_ops.designs.gemm.epilogue.stages import Epilogue, OperandType, Stage, after, finished
from npu_ops.hardware.formats import F32, U8, DType

# The constants of these stages are integers. Each function takes the code, the running result, the
# operand if there is one, and the constants.
_ON_INTEGERS: dict[str, Callable[..., Value]] = {
    "subtract": lambda code, x, y, *constant: code.minus(x, y or constant[0]),
    "rescale": lambda code, x, y, factor, shift, plus: code.times(x, y or factor, shift, plus),
    "add_multiple": lambda code, x, y, factor: code.times(factor, y, 0, x),
    "multiply": lambda code, x, y, zero_point: code.times(x, code.times(1, y, 0, -zero_point), 0),
    "to_float": lambda code, x, _: code.emit(Op.FROM_INTEGER, x),
    "to_integer": lambda code, x, _, for_nan: code.to_integer(x, for_nan),
}


@lru_cache(maxsize=256)
def quantised_epilogue(
    stages: tuple[Stage, ...],
    operands: tuple[OperandType, ...],
    out_dtype: DType,
    reads_bytes: bool = False,
) -> Epilogue:
    """These stages exist too.

    - "centre" takes a zero point from an operand, for a stage on floats.
    - "requantise" makes codes, with a multiplier or a row of them, whether the sums and their
      offsets both lie within int32, and a `Rounding`.
    - "recode" makes codes of codes and any operand, by a `Rescaling`; "look_up" does by a table.
    - "decode" makes integers of codes, which are unsigned if its constant says so.
    """
    code, x = Code(operands), Value(0)
    centred: dict[int, Value] = {}
    # Codes arrive as int8 widened to 32 bits where they are a row, or the core has repeated them.
    is_wide, may_wrap = not reads_bytes, False

    def operand(index: int) -> Value:
        value, (dtype, is_row) = Value(1 + index), operands[index]
        if dtype.itemsize < F32.itemsize and not is_row:
            value = code.emit(Op.WIDEN, value)
        return code.masked(0xFF, value) if dtype == U8 else value

    def as_bytes(value: Value, is_wide: bool) -> Value:
        if not is_wide:
            return value
        return code.requantise(code.copy(value) if value in code.rows else value, 1, SATURATING)

    for stage in stages:
        name, constants, index, _position = stage
        if name == "recode":
            x = other = as_bytes(x, is_wide)
            if index is not None:
                other = as_bytes(Value(1 + index), operands[index].is_row)
            how = Rescaling(Term(*constants[:3]), Term(*constants[3:6]), Rounding(*constants[6:]))
            x, is_wide = code.rescale(x, other, how), False
            continue
        y = None if index is None else centred.get(index) or operand(index)
        if name in _ON_INTEGERS:
            x = _ON_INTEGERS[name](code, x, y, *constants)
        elif name == "centre":
            assert index is not None and y
            centred[index] = code.emit(Op.FROM_INTEGER, code.times(1, y, 0, -constants[0]))
        elif name == "requantise":
            factor, is_small, *rounding = constants
            may_wrap |= not is_small
            x, is_wide = code.requantise(x, y or factor, Rounding(*rounding)), False
        elif name == "look_up":
            x, is_wide = code.look_up(as_bytes(x, is_wide), bytes(constants)), False
        elif name == "decode":
            x, is_wide = x if is_wide else code.emit(Op.WIDEN, x), True
            x = code.masked(x, 0xFF) if constants[0] else x
        else:
            x = after(code, x, stage, y)
    if out_dtype.itemsize == 1:
        x = as_bytes(x, is_wide)
    epilogue = finished(code, x, is_plain=not stages, reads_bytes=reads_bytes)
    return epilogue._replace(reads_blocks=not may_wrap and _keeps_to_codes(epilogue))


def _keeps_to_codes(epilogue: Epilogue) -> bool:
    """The tile that the sums leave has room for three operands."""
    ops = [each.op for each in epilogue.instructions]
    are_on_codes = set(ops[1:]) <= {Op.LOOK_UP, Op.RESCALE} and ops.count(Op.RESCALE) <= 3
    return ops[:1] == [Op.REQUANTISE] and are_on_codes and not any(epilogue.registers)
