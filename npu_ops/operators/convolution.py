"""`conv2d` and `pack_conv2d`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike, DTypeLike

from npu_ops.designs.gemm.kernels import SLICE_BYTES
from npu_ops.designs.gemm.plan import plan_convolution
from npu_ops.designs.gemm.spec import PRECISIONS, Axis, Convolution
from npu_ops.designs.gemm.variants import CONVOLUTION_VARIANTS
from npu_ops.devices import get_device
from npu_ops.hardware.formats import FLOATS, Array
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import View
from npu_ops.limits import MAX_SUM_LENGTH, check_limit
from npu_ops.operators.arguments import (
    Integers,
    any_array,
    image_layout,
    one_of,
    per_axis,
    per_side,
    shape_of,
    tensor,
)
from npu_ops.operators.lines import (
    empty_lines,
    fill,
    frozen_lines,
    in_lines,
    lies_in_lines,
    word_strides,
)
from npu_ops.operators.operands import check_result
from npu_ops.operators.post_ops import PostOp, Product, fuse
from npu_ops.operators.results import ProductOperation, result_dtype
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Lowering

# From a weight's axes to the order in which the array reads it, and back.
_TO_HWIO, _TO_OIHW = (2, 3, 1, 0), (3, 2, 0, 1)


def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    *,
    scale: ArrayLike | None = None,
    post_ops: Iterable[PostOp] | PostOp = (),
    precision: str = "highest",
    layout: str | None = None,
    out_dtype: DTypeLike | None = None,
    out: Array | None = None,
    device: str | None = None,
    variant: str | None = None,
) -> Array:
    """PyTorch's `conv2d` with one group, then the post-ops, summed in f32 and rounded once.

    In either layout, `weight` has the shape (filters, channels, rows, columns) and `bias` has
    (filters,). The result has the layout of `x`, and lies channels-last in memory. `scale` has
    one float32 for each filter, and multiplies the sums before the bias is added.
    """
    given, x, weight = x, tensor("conv2d", "x", x, FLOATS), _weight("conv2d", weight)
    layout = image_layout("conv2d", layout, given, x, channels=weight.shape[1])
    channels_first = layout == "NCHW"
    precision = one_of("conv2d", "precision", precision, PRECISIONS)
    if variant is not None:
        variant = one_of("conv2d", "variant", variant, [row.name for row in CONVOLUTION_VARIANTS])
    if x.dtype != weight.dtype:
        raise TypeError(
            f"conv2d: x is {x.dtype} and weight is {weight.dtype}; convert one to the other's type"
        )
    if x.ndim not in (3, 4):
        raise ValueError(f"conv2d: x has shape {x.shape}; it must be {layout}, with or without N")

    sizes = dict(zip(layout, (1, *x.shape)[-4:], strict=True))
    images, height, width, channels = (sizes[axis] for axis in "NHWC")
    filters, weight_channels, *window = weight.shape
    if channels != weight_channels:
        raise ValueError(
            f"conv2d: x has shape {x.shape}, with {channels} channels in {layout}, and weight has "
            f"shape {weight.shape}, with {weight_channels} as (filters, channels, rows, columns)"
        )
    down, across = _axes((height, width), window, stride, padding, dilation)
    image = (down.outputs, across.outputs)
    shape = (images, *((filters, *image) if channels_first else (*image, filters)))[-x.ndim :]
    product = Product("conv2d", "x", x.dtype, result_dtype("conv2d", x.dtype, out_dtype), shape)
    check_result("conv2d", shape, product.out_dtype, out)
    bias = _bias(product, bias, filters, channels_first)
    if scale is not None:
        scale = _along_filters(product.scale(scale, filters, "filter"), channels_first)
    fusion = fuse(product, 1.0, bias, 1.0, post_ops, scale)
    shared = product, fusion.epilogue, (*fusion.operands,), precision, variant
    operation = Convolve(*shared, channels_first, down, across)
    inputs = x, weight, *fusion.operands.values()
    return call(operation, inputs, [(shape, product.out_dtype)], out, device)[0]


@dataclass(frozen=True)
class Convolve(ProductOperation):
    channels_first: bool
    down: Axis
    across: Axis

    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        x, weight, *operands = inputs
        product, down, across = self.product, self.down, self.across
        if 0 in product.shape:
            return [lowering.empty(product.shape, product.out_dtype)]
        x, (filters, channels, *window) = self._as_nhwc(x), weight.shape
        images = x.shape[0]
        if x.size == 0:
            # Every tap reads padding, which one pixel of zeros stands for.
            x = lowering.zero(lowering.empty((images, 1, 1, max(1, channels)), x.dtype))
            if not channels:
                weight = lowering.zero(lowering.empty((filters, 1, *window), x.dtype))
            down, across = down._replace(size=1), across._replace(size=1)
        weight = in_lines("conv2d", lowering, weight.transpose(*_TO_HWIO))
        if _joins_taps(lowering, x, across):
            x, weight, across = _with_taps_as_channels(lowering, x, weight, across)
        x = in_lines("conv2d", lowering, x)
        shape = images, down.outputs, across.outputs, filters
        placed = self._place(lowering, shape, self._as_nhwc, [x, weight, *operands], out)
        spec = Convolution(
            *(x.dtype, self.precision, images, down, across, x.shape[-1], filters),
            *(word_strides(x), word_strides(weight), placed.result),
        )
        plan = plan_convolution(spec, lowering.chip, self.variant)
        lowering.run(plan, [x, weight, *placed.buffers])
        sums = placed.buffers[0]
        result = sums.transpose(0, 3, 1, 2) if self.channels_first else sums
        return [result if len(product.shape) == 4 else result[0]]

    def batched_inputs(self, inputs: Sequence[View]) -> Sequence[int]:
        return self._with_batched_operands(inputs) if inputs[0].ndim == 4 else ()

    def _as_nhwc(self, view: View) -> View:
        batched = view if view.ndim == 4 else view[None]
        return batched.transpose(0, 2, 3, 1) if self.channels_first else batched


def pack_conv2d(weight: ArrayLike, *, device: str | None = None) -> Array:
    """A read-only copy of a weight, of the same shape, that `conv2d` uses where it lies."""
    stored = any_array("pack_conv2d", "weight", _weight("pack_conv2d", weight)).transpose(_TO_HWIO)
    return frozen_lines("pack_conv2d", get_device(device), stored).transpose(_TO_OIHW)


def _joins_taps(lowering: Lowering, x: View, across: Axis) -> bool:
    """Whether an image that is copied anyway has too few channels to fill half a slice."""
    return (
        2 * x.shape[-1] * x.itemsize <= SLICE_BYTES
        and across.taps > 1
        and across.dilation == 1
        and _reach(across) <= across.size + 2 * across.taps
        and not lies_in_lines(lowering, x)
    )


def _with_taps_as_channels(
    lowering: Lowering, x: View, weight: View, across: Axis
) -> tuple[View, View, Axis]:
    """Each row of a window is contiguous, so it can pass for one pixel. Such pixels overlap."""
    images, height, width, given = x.shape
    # One more channel, of zeros, makes each window start on a word.
    channels = given + (across.stride * given * x.itemsize % WORD_BYTES > 0)
    if channels > given or weight.strides[1] != given * weight.strides[2]:
        shape = (*weight.shape[:2], channels, weight.shape[3])
        given_weight, weight = weight, empty_lines("conv2d", lowering, shape, weight.dtype)
        lowering.zero(weight[:, :, given:])
        fill(lowering, weight[:, :, :given], given_weight)
    left = across.padding_before
    padded_width = max(left + width, _reach(across))
    rows = empty_lines("conv2d", lowering, (images, height, padded_width * channels), x.dtype)
    pixels = rows.reshape((images, height, padded_width, channels))
    for border in (pixels[:, :, :left], pixels[:, :, left + width :], pixels[..., given:]):
        lowering.zero(border)
    fill(lowering, pixels[:, :, left : left + width, :given], x)
    joined = across.taps * channels
    windows = rows.restrided(
        (images, height, across.outputs, joined),
        (*rows.strides[:2], across.stride * channels * x.itemsize, x.itemsize),
    )
    single = Axis(across.outputs, 1, 1, 1, 0, across.outputs)
    return windows, weight.reshape((weight.shape[0], 1, joined, weight.shape[3])), single


def _reach(axis: Axis) -> int:
    return (axis.outputs - 1) * axis.stride + axis.taps


def _weight(operator: str, value: ArrayLike) -> Array:
    weight = tensor(operator, "weight", value, FLOATS)
    if weight.ndim != 4 or 0 in weight.shape[2:]:
        raise ValueError(
            f"{operator}: weight has shape {weight.shape}; in either layout it must be "
            "(filters, channels, rows, columns), with at least one row and one column"
        )
    _, channels, rows, columns = weight.shape
    check_limit(operator, "the size of a filter", channels * rows * columns, MAX_SUM_LENGTH)
    return weight


def _bias(product: Product, bias: ArrayLike | None, filters: int, first: bool) -> Array | None:
    if bias is None:
        return None
    if (shape := shape_of("conv2d", "bias", bias)) != (filters,):
        raise ValueError(f"conv2d: bias has shape {shape}, and there are {filters} filters")
    return _along_filters(product._replace(shape=(filters,)).operand("bias", bias), first)


def _along_filters(array: Array, channels_first: bool) -> Array:
    return array[:, None, None] if channels_first else array


def _axes(
    sizes: tuple[int, int],
    window: list[int],
    stride: Integers,
    padding: Integers,
    dilation: Integers,
) -> list[Axis]:
    strides, dilations = (
        per_axis("conv2d", "stride", stride),
        per_axis("conv2d", "dilation", dilation),
    )
    pads, axes = per_side("conv2d", "padding", padding), []
    for index, name in enumerate(("rows", "columns")):
        span = (window[index] - 1) * dilations[index] + 1
        padded = sizes[index] + pads[index] + pads[index + 2]
        if span > padded:
            raise ValueError(
                f"conv2d: the window spans {span} {name} and the padded image has {padded}; "
                "use a smaller window or more padding"
            )
        outputs = (padded - span) // strides[index] + 1
        axes.append(
            Axis(
                sizes[index], window[index], strides[index], dilations[index], pads[index], outputs
            )
        )
    return axes
