"""`conv2d` and `pack_conv2d`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from numpy.typing import ArrayLike, DTypeLike

from npu_ops.designs.gemm.commands import Combine
from npu_ops.designs.gemm.kernels import PRECISIONS, kernel_for
from npu_ops.designs.gemm.map_spec import Window
from npu_ops.designs.gemm.map_tiles import word_of
from npu_ops.designs.gemm.packing import Packing, block
from npu_ops.designs.gemm.spec import Axis, Packed, can_join_taps
from npu_ops.designs.gemm.variants import VARIANTS
from npu_ops.hardware.formats import FLOATS, I8, U8, Array
from npu_ops.hardware.views import Shape, View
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
)
from npu_ops.operators.lines import (
    Staged,
    copied_lines,
    empty_lines,
    fill,
    lies_in_lines,
    with_last_stride,
)
from npu_ops.operators.maps import run_jobs
from npu_ops.operators.operands import check_result
from npu_ops.operators.packed import PackedWeight, as_vector, packed_weight, unpacked
from npu_ops.operators.post_ops import Fused, PostOp, Sums, fuse, listed, result_dtype
from npu_ops.operators.products import ProductOperation
from npu_ops.operators.quantised import Quantised, values_of
from npu_ops.operators.quantised_products import quantised_product
from npu_ops.operators.quantised_weights import CONV2D, packed_integers
from npu_ops.operators.window_steps import as_nhwc, from_nhwc, window_job
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import HostTask, Lowering, Refusal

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
    if variant is not None:
        variant = one_of("conv2d", "variant", variant, [row.name for row in VARIANTS])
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
        operation = Convolve(
            sums, stages, precision, variant, packing, channels_first, down, across, groups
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
    joins = groups == 1 and can_join_taps(weight.shape[1], weight.shape[3])

    def packed(weight: Array) -> PackedWeight:
        pack = partial(packed_weight, "pack_conv2d", precision=precision, device=device)
        if _is_depthwise(weight.shape, groups):
            # The cores read each tap's weights as they read a pixel.
            made = pack(weight.transpose(1, 2, 3, 0), None)
            made = replace(made, shape=weight.shape, data=made.data.transpose(3, 0, 1, 2))
        else:
            made = pack(weight, _in_runs(weight, joins, groups))
        # Dilated taps cannot be joined, so a call with those starts again from the values.
        return replace(made, original=weight.copy() if joins else None, groups=groups)

    is_float = weight.dtype in FLOATS
    return packed(weight) if is_float else packed_integers(CONV2D, given, weight, packed, device)


@dataclass(frozen=True)
class Convolve(ProductOperation):
    channels_first: bool
    down: Axis
    across: Axis
    groups: int = 1

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> list[View] | Refusal:
        x, weight, *_ = inputs
        shape, down, across = self.sums.shape, self.down, self.across
        if 0 in shape:
            return [lowering.empty(shape, self.sums.out_dtype)]
        x, filters = self._as_nhwc(x), shape[-3 if self.channels_first else -1]
        images, *_, channels = x.shape
        if not self.packing and _is_depthwise(weight.shape, self.groups):
            return self._depthwise(lowering, x, inputs)
        groups = self.groups if channels else 1
        if x.size == 0:
            # Every tap reads padding, which one pixel of zeros stands for.
            x = lowering.zero(lowering.empty((images, 1, 1, max(1, channels)), x.dtype))
            if not channels:
                weight = lowering.zero(
                    lowering.empty((filters, 1, down.taps, across.taps), x.dtype)
                )
            down, across = down._replace(size=1), across._replace(size=1)
        joins = groups == 1 and can_join_taps(x.shape[-1], across.taps) and across.dilation == 1
        packed = (
            self.packing.of(weight) if self.packing else _packed(lowering, weight, joins, groups)
        )
        sizes = images, down.outputs, across.outputs, filters
        if groups > 1:
            return self._grouped(lowering, x, packed, (down, across), sizes, inputs)
        factors = _image(lowering, x, joins), packed
        sums = self._run(
            lowering, factors, (down, across), sizes, self._as_nhwc, inputs, out, joins
        )
        return from_nhwc(sums, self.channels_first, len(shape))

    def batched_inputs(self, inputs: Sequence[View]) -> Sequence[int]:
        return self._with_batched_operands(inputs) if inputs[0].ndim == 4 else ()

    def _depthwise(
        self, lowering: Lowering, x: View, inputs: Sequence[View]
    ) -> list[View] | Refusal:
        sums, (_, weight, *given) = self.sums, inputs
        taps, flat = weight[:, 0].transpose(1, 2, 0), (weight.size // self.groups, self.groups)
        if taps.dtype == U8:
            source, taps = taps, empty_lines("conv2d", lowering, taps.shape, I8)
            lowering.tasks.append(HostTask(_less_128, (taps,), (source,), host_bytes=taps.nbytes))
        elif not taps.can_reshape(flat):
            taps = fill(lowering, taps, empty_lines("conv2d", lowering, taps.shape, taps.dtype))
        padding = word_of(sums.zero_point, x.dtype)
        window = Window(Combine.MULTIPLY_ADD, self.down, self.across, padding, taps.reshape(flat))
        operands = [self._as_nhwc(view[(None,) * (len(sums.shape) - view.ndim)]) for view in given]
        kernel = kernel_for(lowering.chip, sums.dtype, self.precision)
        job, result = window_job(
            "conv2d",
            lowering,
            x,
            window,
            self.stages,
            operands,
            sums.out_dtype,
            is_quantised=sums.is_quantised,
        )
        if refusal := run_jobs("conv2d", lowering, kernel, [job]):
            return refusal
        return from_nhwc(result, self.channels_first, len(sums.shape))

    def _grouped(
        self,
        lowering: Lowering,
        x: View,
        weight: Packed,
        axes: tuple[Axis, Axis],
        sizes: Shape,
        inputs: Sequence[View],
    ) -> list[View] | Refusal:
        """Each group is a product of its own, along a leading axis."""

        def by_group(view: View) -> View:
            *pixels, channels = view.shape
            groups = self.groups if channels > 1 else 1
            return view.reshape((*pixels, groups, channels // groups)).transpose(3, 0, 1, 2, 4)

        whole = empty_lines("conv2d", lowering, sizes, self.sums.out_dtype)
        out = whole.transpose(0, 3, 1, 2) if self.channels_first else whole
        factors, target = (_image(lowering, by_group(x), joins=False), weight), by_group(whole)
        sums = self._run(
            lowering,
            factors,
            axes,
            target.shape,
            lambda view: by_group(self._as_nhwc(view)),
            inputs,
            out,
            has_groups=True,
        )
        if isinstance(sums, Refusal):
            return sums
        if sums != target:
            # A group's filters end inside a word, which the array cannot write a part of.
            lowering.copy(sums, target, plain=False)
        return from_nhwc(whole, self.channels_first, len(self.sums.shape))

    def _as_nhwc(self, view: View) -> View:
        return as_nhwc(view, self.channels_first)


def _less_128(target: Array, source: Array) -> None:
    """The multiplier takes uint8 as the int8 that is 128 less."""
    target[...] = (source ^ 0x80).view(I8)


def _is_depthwise(shape: Shape, groups: int) -> bool:
    return groups > 1 and shape[:2] == (groups, 1)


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


def _runs_shape(shape: Shape, joins: bool, groups: int) -> Shape:
    """(filter, tap, K), behind (group, image) if there are groups.

    Where taps are joined, a row of the window counts as one.
    """
    filters, channels, rows, columns = shape
    runs = (rows, columns * channels) if joins else (rows * columns, channels)
    return (filters, *runs) if groups == 1 else (groups, 1, filters // groups, *runs)


def _in_runs(weight: Array, joins: bool, groups: int) -> Array:
    return weight.transpose(0, 2, 3, 1).reshape(_runs_shape(weight.shape, joins, groups))


def _block_weight(target: Array, weight: Array, packing: Packing, joins: bool, groups: int) -> None:
    block(target, _in_runs(weight, joins, groups), packing)


def _packed(lowering: Lowering, weight: View, joins: bool, groups: int) -> Packed:
    runs = _runs_shape(weight.shape, joins, groups)
    packing = Packing.of_b(runs[-3])
    target = lowering.empty(packing.shape(runs, weight.dtype), U8)
    task = partial(_block_weight, packing=packing, joins=joins, groups=groups)
    lowering.tasks.append(HostTask(task, (target,), (weight,), host_bytes=target.nbytes))
    return packing.of(target)


def _image(lowering: Lowering, x: View, joins: bool) -> Staged:
    """Pixels start on words, but if taps are joined only whole rows need to."""
    *leading, width, channels = x.shape
    rows = (*leading, width * channels)
    lines = x.reshape(rows) if joins and x.can_reshape(rows) else x
    is_repeated = any(size > 1 and not step for size, step in zip(x.shape, x.strides, strict=True))
    if not is_repeated and (lies_in_lines(lowering, lines) or lies_in_lines(lowering, x)):
        return Staged(with_last_stride(x), x)
    if not joins:
        return copied_lines("conv2d", lowering, x)
    copy = with_last_stride(empty_lines("conv2d", lowering, rows, x.dtype).reshape(x.shape))
    return Staged(copy, x, (x, copy))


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
                sizes[index], window[index], strides[index], dilations[index], pads[index], outputs
            )
        )
    return axes
