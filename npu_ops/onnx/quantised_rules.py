"""ONNX's quantised operators. Each function has its operator's inputs and attributes.

In the QDQ form, a float operator gets a `Dequantised` for each input that a DequantizeLinear makes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from npu_ops import post
from npu_ops.designs.axis import Axis
from npu_ops.hardware.formats import F32, I32, Array, DType
from npu_ops.networks.graph import RUNNING_RESULT, Node
from npu_ops.networks.products import Product, any_convolution, any_matmul, element_wise
from npu_ops.networks.quantised import Layer, Start
from npu_ops.networks.windows import Numbers, check_image_axes
from npu_ops.onnx.model import attributes_of
from npu_ops.onnx.pooling import window_of
from npu_ops.onnx.rules import conv_window, gemm_factors
from npu_ops.operators.maps.arranging import joined_shape
from npu_ops.operators.post_ops import ElementWise, PostOp
from npu_ops.operators.quantisation.steps import quantised_cat, quantised_mean, quantised_steps
from npu_ops.operators.quantisation.tensors import BYTES, Quantised, scales

# Quantisers round a bias's scale, which is the product of two others, to float32.
_SCALE_TOLERANCE = 2.0**-22


class Dequantised(NamedTuple):
    values: Any
    scale: Array | None = None
    zero_point: Any = None
    axis: int | None = None  # that a scale for each channel lies along, where a node says so

    def operand(self, channel_axis: int | None = None) -> Quantised:
        values = self.values
        if values.dtype not in BYTES:
            raise ValueError(f"it reads {values.dtype}, and the array multiplies int8 and uint8")
        is_per_axis = self.axis is not None and self.scale is not None and self.scale.size > 1
        if is_per_axis and (channel_axis is None or self.axis not in _names(channel_axis, values)):
            raise ValueError(f"a scale changes along axis {self.axis}, not by output channel")
        return Quantised(values, self.scale, 0 if self.zero_point is None else self.zero_point)

    def as_bias(self, unit: Array) -> Array:
        """In int32 if its steps are whole numbers of the sums' steps, and otherwise in float32."""
        scale, zero = (
            np.asarray(0 if x is None else x, np.float64) for x in (self.scale, self.zero_point)
        )
        values = np.asarray(self.values)
        if scale.size > 1 and self.axis not in _names(-1, values):
            raise ValueError(f"its bias's scale changes along axis {self.axis}")
        steps, ratio = values.astype(np.float64) - zero, scale / unit
        integers = steps * np.rint(ratio)
        is_whole = np.allclose(ratio, np.rint(ratio), rtol=_SCALE_TOLERANCE, atol=0)
        if is_whole and np.abs(integers).max(initial=0) <= np.iinfo(I32).max:
            return np.asarray(integers, I32)
        return np.asarray(steps * scale, F32)


def dequantised(
    x: Any, scale: Array, zero_point: Any = None, axis: int = 1, **attributes: int
) -> Dequantised | Layer:
    if attributes.get("block_size"):
        raise ValueError("its scales are in blocks")
    if scale.dtype != F32 or attributes.get("output_dtype", 0) not in (0, TensorProto.FLOAT):
        raise ValueError("it dequantises to another type than float32")
    if isinstance(x, Layer):
        return x.dequantised(scale, zero_point)
    return Dequantised(x, scale, zero_point, axis)


def _names(axis: int, values: Array) -> tuple[int, int]:
    return axis % values.ndim, axis % values.ndim - values.ndim


def _layer(product: Product, x: Quantised, weight: Quantised) -> Layer:
    bias, alpha, beta = product.bias, product.alpha, product.beta
    if isinstance(bias, Dequantised):
        units = (scales("onnx", "a factor", s, np.asarray(s).size) for s in (x.scale, weight.scale))
        bias = bias.as_bias(next(units) * next(units) * alpha / beta) if beta else None
        beta = beta if bias is not None and bias.dtype == F32 else 1
    x = Quantised(product.x, x.scale, x.zero_point)
    weight = Quantised(product.weight, weight.scale, weight.zero_point)
    product = product._replace(x=x, weight=weight, bias=bias, beta=beta)
    return Layer(product, I32 if x.scale is None else F32)


def _conv(x: Dequantised, w: Dequantised, bias: Any = None, group: int = 1, **window: Any) -> Layer:
    geometry = conv_window(x.values, w.values, **window)
    return _layer(
        any_convolution(x.values, w.values, bias, geometry, group), x.operand(), w.operand(0)
    )


def _matmul(a: Dequantised, b: Dequantised) -> Layer:
    columns = -1 if b.values.ndim > 1 else None
    return _layer(any_matmul(a.values, b.values), a.operand(), b.operand(columns))


def _gemm(
    a: Dequantised, b: Dequantised, c: Any = None, alpha: float = 1, beta: float = 1, **flags: int
) -> Layer:
    product = any_matmul(*gemm_factors(a.values, b.values, **flags), c, alpha, beta)
    return _layer(product, a.operand(), b.operand(0 if flags.get("transB") else 1))


def _qlinear(describe: Callable[..., Layer], *inputs: Any, **attributes: Any) -> Layer:
    factors = Dequantised(*inputs[:3]), Dequantised(*inputs[3:6])
    return describe(*factors, *inputs[8:], **attributes).quantised(*inputs[6:8])


def _qgemm(*inputs: Any, **attributes: Any) -> Layer:
    bias, scale, zero_point = (*inputs[6:], None, None, None)[:3]
    layer = _gemm(Dequantised(*inputs[:3]), Dequantised(*inputs[3:6]), bias, **attributes)
    return layer if scale is None else layer.quantised(scale, _or_zero(zero_point, inputs[0].dtype))


def _integer(
    describe: Callable[..., Layer],
    x: Any,
    w: Any,
    x_zero: Any = None,
    w_zero: Any = None,
    **rest: Any,
) -> Layer:
    return describe(Dequantised(x, None, x_zero), Dequantised(w, None, w_zero), **rest)


def _quantise(
    x: Any, scale: Array, zero_point: Any = None, output_dtype: int = 0, **attributes: int
) -> Layer:
    layer: Layer = started_from(x) if isinstance(x, Dequantised) else x
    _check_is_fused(layer)
    if scale.dtype != F32 or attributes.get("precision", 0) not in (0, TensorProto.FLOAT):
        raise ValueError("it divides in another type than float32")
    dtype = helper.tensor_dtype_to_np_dtype(output_dtype or TensorProto.UINT8)
    return layer.quantised(scale, _or_zero(zero_point, dtype))


def _cast(layer: Layer, to: int, **_: Any) -> Layer:
    _check_is_fused(layer)
    if to != TensorProto.FLOAT:
        raise ValueError("it casts to another type than float32")
    return layer.cast()


def _check_is_fused(x: object) -> None:
    if not isinstance(x, Layer):
        raise ValueError("it fuses only behind a quantised step, as the one reader of its result")


def _mean(x: Dequantised, count_include_pad: int = 0, channels_last: int = 0, **rest: Any) -> Layer:
    window = window_of(x.values, **rest)
    spare = zip(window.kernel, x.values.shape[2:], window.stride, strict=True)
    is_whole = all(0 <= taps - size < stride for taps, size, stride in spare)
    if window.ceil_mode and is_whole and not any(window.padding) and max(window.dilation) == 1:
        window = window_of(x.values)
    kernel, stride, pads, dilation, ceil_mode = window
    if len(kernel) != 2 or channels_last or ceil_mode or (any(pads) and not count_include_pad):
        raise ValueError("it is not an NCHW mean whose windows all count the same taps")
    sizes = x.values.shape[2:]
    outputs = window.outputs(sizes)
    down, across = map(Axis, sizes, outputs, kernel, stride, dilation, pads)
    shape = (*x.values.shape[:2], *outputs)
    return Layer(Start(partial(quantised_mean, x.operand(), down, across), shape), F32)


def _reduce_mean(x: Dequantised, axes: Numbers, keepdims: int = 1, **_: int) -> Layer:
    check_image_axes(x.values, axes)
    whole = _mean(x)

    def without_axes(post_ops: Sequence[PostOp], dtype: DType) -> Array:
        if any(isinstance(each, ElementWise) for each in post_ops):
            raise ValueError("it drops its axes, and an element-wise step follows")
        means: Array = whole.product.operator(post_ops, dtype)
        return means.reshape(x.values.shape[:2])

    return whole if keepdims else Layer(Start(without_axes, x.values.shape[:2]), F32)


def _concat(*tensors: Dequantised, axis: int) -> Layer:
    shape, _ = joined_shape([each.values for each in tensors], axis)
    return Layer(Start(partial(quantised_cat, [x.operand() for x in tensors], axis), shape), F32)


def _qlinear_mean(*inputs: Any, **attributes: Any) -> Layer:
    scale, zero_point = (*inputs[3:], None)[:2]
    layer = _mean(Dequantised(*inputs[:3]), **attributes)
    return layer.quantised(scale, _or_zero(zero_point, inputs[0].dtype))


def _qlinear_concat(scale: Array, zero_point: Array, *inputs: Any, axis: int) -> Layer:
    tensors = (Dequantised(*inputs[at : at + 3]) for at in range(0, len(inputs), 3))
    return _concat(*tensors, axis=axis).quantised(scale, zero_point)


def _qlinear_step(
    make: Callable[..., PostOp], count: int, *inputs: Any, **attributes: Any
) -> Layer:
    """An operator of com.microsoft with so many quantised inputs, and a result of their type."""
    operands = [dequantised(*inputs[3 * n : 3 * n + 3]) for n in range(count)]
    scale, zero_point = (*inputs[3 * count :], None)[:2]
    layer = followed_by(lambda given: make(*given, **attributes), operands)
    return layer.quantised(scale, _or_zero(zero_point, inputs[0].dtype))


def followed_by(describe: Callable[[list[Any]], PostOp], inputs: list[Any]) -> Layer:
    """The one layer among the inputs, and then the post-op that `describe` makes of them.

    Where there is none, a layer starts from the largest quantised input.
    """
    running: list[Any] = [each for each in inputs if isinstance(each, Layer)]
    running = running or [each for each in inputs if isinstance(each, Dequantised)]
    if not running:
        raise ValueError("it reads no quantised tensor")
    layer = first = max(running, key=lambda x: isinstance(x, Layer) or x.values.size)
    if isinstance(first, Dequantised):
        layer = started_from(first)
    assert isinstance(layer, Layer)
    given = [
        RUNNING_RESULT if x is first else x.operand() if isinstance(x, Dequantised) else x
        for x in inputs
    ]
    return layer.then(describe(given))


def started_from(x: Dequantised) -> Layer:
    return Layer(Start(partial(quantised_steps, x.operand()), x.values.shape), F32)


def _or_zero(zero_point: Any, dtype: np.dtype[Any]) -> Any:
    return np.zeros((), dtype) if zero_point is None else zero_point


class QuantisedRule(NamedTuple):
    describe: Callable[..., Layer]
    # The positions of the inputs that the array reads, where a product's weight is the second. The
    # host reads the rest.
    operands: tuple[int, ...]
    type_position: int | None = None  # of the input whose type the result has


QDQ_PRODUCTS = {
    "Conv": QuantisedRule(_conv, (0, 1)),
    "Gemm": QuantisedRule(_gemm, (0, 1)),
    "MatMul": QuantisedRule(_matmul, (0, 1)),
}
PRODUCTS = {
    "QLinearConv": QuantisedRule(partial(_qlinear, _conv), (0, 3), 7),
    "QLinearMatMul": QuantisedRule(partial(_qlinear, _matmul), (0, 3), 7),
    "ConvInteger": QuantisedRule(partial(_integer, _conv), (0, 1)),
    "MatMulInteger": QuantisedRule(partial(_integer, _matmul), (0, 1, 2)),
    "com.microsoft.QGemm": QuantisedRule(_qgemm, (0, 3)),
}
_EVERY = tuple(range(256))
QDQ_STARTS = {
    "AveragePool": QuantisedRule(_mean, (0,)),
    "GlobalAveragePool": QuantisedRule(_mean, (0,)),
    "ReduceMean": QuantisedRule(_reduce_mean, (0,)),
    "Concat": QuantisedRule(_concat, _EVERY),
}
STARTS = {
    "com.microsoft.QLinearAveragePool": QuantisedRule(_qlinear_mean, (0,)),
    "com.microsoft.QLinearGlobalAveragePool": QuantisedRule(_qlinear_mean, (0,)),
    "com.microsoft.QLinearConcat": QuantisedRule(_qlinear_concat, _EVERY[2::3], 1),
}
STEPS = {
    "QuantizeLinear": QuantisedRule(_quantise, (0,), 2),
    "Cast": QuantisedRule(_cast, (0,)),
    **{
        f"com.microsoft.QLinear{name}": QuantisedRule(
            partial(_qlinear_step, make, count), (0, 3)[:count]
        )
        for name, make, count in (
            ("Add", partial(element_wise, post.add), 2),
            ("Mul", partial(element_wise, post.mul), 2),
            ("Sigmoid", lambda x: post.logistic(), 1),
            ("LeakyRelu", lambda x, alpha=0.01: post.leaky_relu(alpha), 1),
        )
    },
}


def operator_of(node: Node) -> str:
    """ONNX Runtime has its own QuantizeLinear and DequantizeLinear, which mean the same."""
    is_alike = node.operator.endswith("uantizeLinear") and node.source.domain == "com.microsoft"
    return node.source.op_type if is_alike else node.operator


def typed_like(node: Node) -> str | int:
    """The input whose type the node's result has, or else that type."""
    inputs: list[str] = [*node.source.input]
    operator, attributes = operator_of(node), attributes_of(node.source)
    if operator in ("ConvInteger", "MatMulInteger"):
        return TensorProto.INT32
    if operator == "com.microsoft.QGemm":
        return inputs[0] if any(inputs[7:8]) else TensorProto.FLOAT
    if operator == "Cast":
        return int(attributes["to"])
    if operator == "QuantizeLinear" and not any(inputs[2:]):
        return attributes.get("output_dtype") or TensorProto.UINT8
    if operator.endswith("DequantizeLinear"):
        return attributes.get("output_dtype") or inputs[1]
    rule = PRODUCTS.get(operator) or STEPS.get(operator) or STARTS.get(operator)
    return inputs[rule.type_position] if rule and rule.type_position else node.inputs[0]
