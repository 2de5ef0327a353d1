"""`conv2d` and `pack_conv2d`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from numpy.typing import ArrayLike, DTypeLike

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.kernels import PRECISIONS, kernel_for
from npu_ops.designs.gemm.products.lesser_terms import has_lesser_terms, in_terms
from npu_ops.designs.gemm.products.spec import can_join_taps
from npu_ops.designs.gemm.products.variants import VARIANTS
from npu_ops.devices import get_device
from npu_ops.hardware.formats import FLOATS, I8, U8, Array
from npu_ops.limits import MAX_SUM_LENGTH, check_limit
from npu_ops.operators.arguments import (
    Integers,
    any_array,
    image_layout,
    integers,
    one_of,
    per_axis,
    per_side,
    shape_of,
    shown,
    variant_name,
)
from npu_ops.operators.convolution.groups import groups_to_merge, is_depthwise, with_merged_groups
from npu_ops.operators.convolution.lowering import Convolve, in_runs
from npu_ops.operators.operands import check_result
from npu_ops.operators.packed import PackedWeight, as_vector, packed_weight, unpacked
from npu_ops.operators.post_ops import Fused, PostOp, Sums, fuse, listed, result_dtype
from npu_ops.operators.quantisation.products import quantised_product
from npu_ops.operators.quantisation.tensors import Quantised, values_of
from npu_ops.operators.quantisation.weights import CONV2D, packed_integers
from npu_ops.pipeline.graph import call

_DTYPES = (*FLOATS, I8, U8)


def conv2d(
    x: ArrayLike | Quantised,
    weight: ArrayLike | Quantised | PackedWeight,
    bias: ArrayLike | None = None,
    stride: Integers = 1,
    padding: Integers | str = 0,
    dilation: Integers = 1,
    groups: int = 1,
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
    """PyTorch's `conv2d`, then the post-ops, summed in f32 and rounded once.

    Parameters
    ----------
    x
        Images in float32, float16 or bfloat16, with or without a batch axis. int8, uint8 and
        `Quantised` operands have ONNX's meaning.
    weight
        Of the same type, or from `pack_conv2d`. In either layout its shape is (filters, channels /
        groups, rows, columns), so pass a TensorFlow weight as `w.transpose(3, 2, 0, 1)`.
    bias
        One value for each filter, of the same type or float32.
    stride, dilation
        One number, or (rows, columns).
    padding
        Zeros: one number, (rows, columns), (top, left, bottom, right), "same" or "valid".
    groups
        The number of groups of channels, each of which has its own filters.
    scale
        One float32 for each filter, which multiplies the sums before the bias is added.
    post_ops, precision
        As for `gemm`. An operand broadcasts to the result, in its layout.
    layout
        "NCHW" or "NHWC". The default is NCHW for an array, and NHWC for a Pillow image.
    out_dtype
        The type of `x`, which is the default, or float32.
    out, device, variant
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        Images with the layout of `x`, which lie channels-last in memory.

    Raises
    ------
    TypeError
        If a type is not one of those above, or those of `x` and `weight` differ.
    ValueError
        If the channels do not agree, or the window does not fit the padded image.

    Examples
    --------
    >>> x, weight = np.ones((1, 2, 2), np.float32), np.ones((1, 1, 3, 3), np.float32)
    >>> npu.conv2d(x, weight, padding="same").tolist()
    [[[4.0, 4.0], [4.0, 4.0]]]
    """
    given, post_ops = (x, weight), listed("conv2d", post_ops)
    x = values_of("conv2d", "x", x, _DTYPES)
    if not isinstance(weight, PackedWeight):
        weight = values_of("conv2d", "weight", weight, _DTYPES)
    _check_weight("conv2d", weight)
    groups = _checked_groups("conv2d", groups, weight)
    quantised = quantised_product(CONV2D, given, x, weight, post_ops)
    image_given = given[0].values if isinstance(given[0], Quantised) else given[0]
    layout = image_layout("conv2d", layout, image_given, x, channels=weight.shape[1] * groups)
    channels_first = layout == "NCHW"
    precision = one_of("conv2d", "precision", precision, PRECISIONS)
    variant = variant_name("conv2d", variant, VARIANTS)
    if x.dtype != weight.dtype and not quantised:
        raise TypeError(
            f"conv2d: x is {x.dtype} and weight is {weight.dtype}; convert one to the other's type"
        )
    if x.ndim not in (3, 4):
        raise ValueError(f"conv2d: x has shape {x.shape}; it must be {layout}, with or without N")

    sizes = dict(zip(layout, (1, *x.shape)[-4:], strict=True))
    images, height, width, channels = (sizes[axis] for axis in "NHWC")
    filters, weight_channels, *window = weight.shape
    if channels != weight_channels * groups:
        raise ValueError(
            f"conv2d: x has shape {x.shape}, with {channels} channels in {layout}, and weight has "
            f"shape {weight.shape}, with {weight_channels} as (filters, channels, rows, columns)"
            + (f" for each of {groups} groups" if groups > 1 else "")
        )
    down, across = _axes((height, width), window, stride, padding, dilation)
    image = (down.outputs, across.outputs)
    shape = (images, *((filters, *image) if channels_first else (*image, filters)))[-x.ndim :]
    if quantised:
        sums = quantised.sums(shape, out_dtype)
    else:
        sums = Sums("conv2d", "x", x.dtype, result_dtype("conv2d", x.dtype, out_dtype), shape)
    check_result("conv2d", shape, sums.out_dtype, out)
    bias = _bias(sums, bias, filters, channels_first)
    if scale is not None:
        scale = _along_filters(sums.scale(scale, filters, "filter"), channels_first)

    def convolve(
        sums: Sums, weight: Array | PackedWeight, fused: Fused, out: Array | None
    ) -> Array:
        if isinstance(weight, PackedWeight) and weight.original is not None and across.dilation > 1:
            weight = weight.original
        (data, packing), (stages, operands) = unpacked("conv2d", weight, precision), fused
        products = groups // (weight.merged if isinstance(weight, PackedWeight) else 1)
        operation = Convolve(
            sums, stages, precision, variant, packing, channels_first, down, across, products
        )
        return call(operation, (x, data, *operands), [(shape, sums.out_dtype)], out, device)[0]

    if quantised:
        return quantised.run(convolve, sums, scale, bias, out, channels_first=channels_first)
    return convolve(sums, weight, fuse(sums, post_ops, scale, bias), out)


def pack_conv2d(
    weight: ArrayLike | Quantised,
    precision: str = "highest",
    *,
    groups: int = 1,
    device: str | None = None,
) -> PackedWeight:
    """A copy of `conv2d`'s weight that is prepared once, and not at each call.

    Parameters
    ----------
    weight, groups
        As for `conv2d`.
    precision
        That of the calls. A weight that is packed at "highest" serves every precision.
    device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    PackedWeight
        The weight to pass to `conv2d`. Later changes to the array do not reach it.

    Raises
    ------
    TypeError
        If `conv2d` does not take the weight's type.
    ValueError
        If the weight does not have four axes.

    Examples
    --------
    >>> weight = npu.pack_conv2d(np.ones((1, 1, 2, 2), np.float32))
    >>> npu.conv2d(np.ones((1, 2, 3), np.float32), weight).tolist()
    [[[4.0, 4.0]]]
    """
    given, weight = weight, values_of("pack_conv2d", "weight", weight, _DTYPES)
    weight = any_array("pack_conv2d", "weight", weight)
    _check_weight("pack_conv2d", weight)
    precision = one_of("pack_conv2d", "precision", precision, PRECISIONS)
    groups = _checked_groups("pack_conv2d", groups, weight)
    # A weight of zero would carry an infinity into other groups, unless those are lost anyway.
    is_float, chip = weight.dtype in FLOATS, get_device(device).chip
    kernel = kernel_for(chip, weight.dtype if is_float else I8, precision)
    may_merge = not is_float or kernel.block_float
    merged = groups_to_merge(weight.shape, groups) if may_merge else 1
    joins = groups == merged and can_join_taps(
        merged * weight.shape[1], weight.itemsize, weight.shape[3]
    )

    def packed(weight: Array) -> PackedWeight:
        pack = partial(packed_weight, "pack_conv2d", precision=precision, device=device)
        if is_depthwise(weight.shape, groups):
            # The cores read each tap's weights as they read a pixel.
            made = pack(weight.transpose(1, 2, 3, 0), None)
            made = replace(made, shape=weight.shape, data=made.data.transpose(3, 0, 1, 2))
        elif groups == 1 and weight.size and not joins and has_lesser_terms(kernel, weight.shape):
            made = pack(weight, in_terms(weight[..., 0, 0]))
            made = replace(made, packing=made.packing and made.packing._replace(has_terms=True))
        else:
            made = pack(
                weight, in_runs(with_merged_groups(weight, groups, merged), joins, groups // merged)
            )
        # Dilated taps cannot be joined, so a call with those starts again from the values.
        original = weight.copy() if joins else None
        return replace(made, original=original, groups=groups, merged=merged)

    return packed(weight) if is_float else packed_integers(CONV2D, given, weight, packed, device)


def _checked_groups(operator: str, groups: int, weight: Array | PackedWeight) -> int:
    counts = integers(operator, "groups", groups)
    if len(counts) != 1 or counts[0] < 1 or weight.shape[0] % counts[0]:
        raise ValueError(
            f"{operator}: groups is {shown(groups)}; it must be a positive number that divides the "
            f"{weight.shape[0]} filters"
        )
    if isinstance(weight, PackedWeight) and weight.groups != counts[0]:
        raise ValueError(
            f"{operator}: the weight was packed with groups={weight.groups}, and the call has "
            f"groups={groups}; give pack_conv2d the same"
        )
    return counts[0]


def _check_weight(operator: str, weight: Array | PackedWeight) -> None:
    if weight.ndim != 4 or 0 in weight.shape[2:]:
        raise ValueError(
            f"{operator}: weight has shape {weight.shape}; in either layout it must be "
            "(filters, channels, rows, columns), with at least one row and one column"
        )
    _, channels, rows, columns = weight.shape
    check_limit(operator, "the size of a filter", channels * rows * columns, MAX_SUM_LENGTH)


def _bias(sums: Sums, bias: ArrayLike | None, filters: int, first: bool) -> Array | None:
    if bias is None:
        return None
    if (shape := shape_of("conv2d", "bias", as_vector(bias))) != (filters,):
        raise ValueError(f"conv2d: bias has shape {shape}, and there are {filters} filters")
    return _along_filters(sums._replace(shape=(filters,)).operand("bias", bias), first)


def _along_filters(array: Array, channels_first: bool) -> Array:
    return array[:, None, None] if channels_first else array


def _axes(
    sizes: tuple[int, int],
    window: list[int],
    stride: Integers,
    padding: Integers | str,
    dilation: Integers,
) -> list[Axis]:
    strides, dilations = (
        per_axis("conv2d", "stride", stride),
        per_axis("conv2d", "dilation", dilation),
    )
    if isinstance(padding, str):
        is_same = one_of("conv2d", "padding", padding, ("same", "valid")) == "same"
        if is_same and strides != (1, 1):
            raise ValueError(f'conv2d: padding="same" needs a stride of 1, not {shown(stride)}')
        # An odd row or column goes after the image, as in PyTorch.
        totals = [is_same * (taps - 1) * step for taps, step in zip(window, dilations, strict=True)]
        padding = [*(total // 2 for total in totals), *(total - total // 2 for total in totals)]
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
                sizes[index], outputs, window[index], strides[index], dilations[index], pads[index]
            )
        )
    return axes
