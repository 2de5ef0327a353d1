"""Counts the multiply-adds of the products that run in ONNX Runtime, for the report."""

import math
from collections.abc import Sequence

import onnx

from npu_ops.onnx.model import attributes_of

# The position of the input whose shape gives the length of each sum.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "FusedConv": 1, "QLinearConv": 3}
_MATMULS = dict.fromkeys(
    (
        *("DynamicQuantizeMatMul", "FusedGemm", "FusedMatMul", "Gemm", "MatMul", "MatMulInteger"),
        *("MatMulIntegerToFloat", "MatMulNBits", "QGemm", "QLinearMatMul"),
    ),
    0,
)
PRODUCTS = _CONVOLUTIONS | _MATMULS


def sized_by(node: onnx.NodeProto) -> tuple[str, str]:
    """The image or matrix with one sum for each element, and the operand with the sums' length."""
    image = node.input[0] if node.op_type == "ConvTranspose" else node.output[0]
    return image, node.input[PRODUCTS[node.op_type]]


def multiply_adds(node: onnx.NodeProto, sums: Sequence[int], operand: Sequence[int]) -> int:
    if node.op_type in _CONVOLUTIONS:
        return math.prod(sums) * math.prod(operand[1:])
    is_transposed = len(operand) > 1 and attributes_of(node).get("transA")
    return math.prod(sums) * operand[-2 if is_transposed else -1]
