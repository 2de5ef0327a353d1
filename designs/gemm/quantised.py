"""The epilogue of a quantised product, whose stages also work on integers."""

from collections.abc import Callable
from functools import lru_cache

from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.epilogue import Epilogue, OperandType, Stage, after, registers_for
from npu_ops.designs.gemm.fixed_logistic import logistic
from npu_ops.designs.gemm.instructions import Argument, Code, Value
from npu_ops.hardware.formats import F32, U8, DType

# The constants of these stages are integers. Each function takes the code, the running result, the
# operand if there is one, and the constants.
_ON_INTEGERS: dict[str, Callable[..., Value]] = {
    "unsigned": lambda code, x, _: code.masked(x, 0xFF),
    "subtract": lambda code, x, y, *constant: code.minus(x, y or constant[0]),
    "rescale": lambda code, x, y, factor, shift, plus: code.times(x, y or factor, shift, plus),
    "clamp": lambda code, x, _, low, high: code.emit(Op.INTEGER_CLAMP, x, low, high),
    "add_multiple": lambda code, x, y, factor: code.times(factor, y, 0, x),
    "multiply": lambda code, x, y, zero_point: code.times(x, code.times(1, y, 0, -zero_point), 0),
    "fixed_logistic": lambda code, x, _, *constants: logistic(code, x, *constants),
    "to_float": lambda code, x, _: code.emit(Op.FROM_INTEGER, x),
    "to_integer": lambda code, x, _: code.emit(Op.TO_INTEGER, x),
}


@lru_cache(maxsize=256)
def quantised_epilogue(
    stages: tuple[Stage, ...], operands: tuple[OperandType, ...], _: DType, out_dtype: DType
) -> Epilogue:
    """Two more stages exist. "centre" takes a zero point from an operand, for a stage on floats.

    "narrow" ends an 8-bit result, with a multiplier or a row of them, a shift and a zero point.
    """
    code, x = Code(1 + len(operands)), Value(0)
    centred: dict[int, Value] = {}
    narrowing: tuple[Argument, int, int] = 1, 0, 0

    def operand(index: int) -> Value:
        value, (dtype, is_row) = Value(1 + index), operands[index]
        if dtype.itemsize < F32.itemsize and not is_row:
            value = code.emit(Op.WIDEN, value)
        return code.masked(0xFF, value) if dtype == U8 else value

    for stage in stages:
        name, constants, index, _position = stage
        y = None if index is None else centred.get(index) or operand(index)
        if name in _ON_INTEGERS:
            x = _ON_INTEGERS[name](code, x, y, *constants)
        elif name == "centre":
            assert index is not None and y
            centred[index] = code.emit(Op.FROM_INTEGER, code.times(1, y, 0, -constants[0]))
        elif name == "narrow":
            multiplier, shift, zero_point = constants
            narrowing = y or multiplier, shift, zero_point - 128 * (out_dtype == U8)
        else:
            x = after(code, x, stage, y)
    instructions = tuple(code.instructions)
    return Epilogue(instructions, x, registers_for(instructions, 1 + len(operands)), *narrowing)
