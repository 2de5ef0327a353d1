"""Lowers a convolution: where its image and its weight lie, and which plans run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.commands.taps import Combine
from npu_ops.designs.gemm.epilogue.stages import Stage
from npu_ops.designs.gemm.kernels import Family, kernel_for
from npu_ops.designs.gemm.maps.spec import Map, Producer, Window
from npu_ops.designs.gemm.maps.windows import word_of
from npu_ops.designs.gemm.products.packing import Packing, block
from npu_ops.designs.gemm.products.spec import Packed, can_join_taps
from npu_ops.hardware.formats import I8, U8, Array, DType
from npu_ops.hardware.views import Shape, View
from npu_ops.operators.convolution.expanded_depthwise import ExpandedDepthwise, can_fuse
from npu_ops.operators.convolution.groups import is_depthwise
from npu_ops.operators.lines import (
    Staged,
    copied_lines,
    empty_lines,
    fill,
    lies_in_lines,
    with_last_stride,
)
from npu_ops.operators.maps.arranging import Pad
from npu_ops.operators.maps.lowering import run_jobs
from npu_ops.operators.maps.window_steps import as_nhwc, from_nhwc, window_job
from npu_ops.operators.products.lowering import ProductOperation
from npu_ops.operators.products.parts import GROUP_COLUMNS, by_columns, by_rows
from npu_ops.pipeline.lowering import Cut, HostTask, Lowering, Operation, Refusal

# The host's time to pack a weight, and to turn an image channels-last, over that of a plain copy.
_PACKING_COST, _TURNING_COST = 10, 5


@dataclass(frozen=True)
class Convolve(ProductOperation):
    channels_first: bool
    down: Axis
    across: Axis
    groups: int = 1
    prefers = Family.VISION

    @property
    def needs(self) -> Family | None:
        """A weight in groups that is not packed may be a depthwise one."""
        return Family.VISION if self.groups > 1 and not self.packing else None

    @property
    def line_axis(self) -> int | None:
        is_depthwise = self.groups == self.sums.shape[self.channel_axis] and not self.packing
        return self.channel_axis if self.groups == 1 or is_depthwise else None

    def followed_by(self, stages: tuple[Stage, ...], dtype: DType) -> "Convolve | None":
        longer = replace(
            self, sums=self.sums._replace(out_dtype=dtype), stages=self.stages + stages
        )
        return longer if self.sums.is_quantised else None

    def after(self, producer: Operation, count: int) -> Operation | None:
        if isinstance(producer, Pad) and producer.channels_first == self.channels_first:
            return self._with_padding(producer.window)
        if self.needs and isinstance(producer, Convolve) and can_fuse(producer, self):
            return ExpandedDepthwise(producer, self, count)
        return None

    def _with_padding(self, pad: Window) -> "Convolve | None":
        """The same, for an image that has yet to be padded so, if that adds only zeros."""
        zeros = word_of(self.sums.zero_point % 256, U8)
        if pad.fill != zeros or not (pad.down.size and pad.across.size):
            return None
        down, across = (
            own._replace(size=more.size, before=own.before + more.before)
            for own, more in ((self.down, pad.down), (self.across, pad.across))
        )
        return replace(self, down=down, across=across)

    def is_depthwise(self, weight: View) -> bool:
        return not self.packing and is_depthwise(weight.shape, self.groups)

    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> list[View] | Refusal:
        x, weight, *_ = inputs
        shape, down, across = self.sums.shape, self.down, self.across
        if 0 in shape:
            return [lowering.empty(shape, self.sums.out_dtype)]
        x, filters = self.as_nhwc(x), shape[self.channel_axis]
        images, *_, channels = x.shape
        if self.is_depthwise(weight):
            return self.depthwise(lowering, inputs, out)
        groups = self.groups if channels else 1
        if x.size == 0:
            # Every tap reads padding, which one pixel of zeros stands for.
            x = lowering.zero(lowering.empty((images, 1, 1, max(1, channels)), x.dtype))
            if not channels:
                weight = lowering.zero(
                    lowering.empty((filters, 1, down.taps, across.taps), x.dtype)
                )
            down, across = down._replace(size=1), across._replace(size=1)
        joins = self._joins_taps(x.shape[-1])
        packed = (
            self.packing.of(weight) if self.packing else _packed(lowering, weight, joins, groups)
        )
        sizes = images, down.outputs, across.outputs, filters
        if groups > 1:
            return self._grouped(lowering, x, packed, (down, across), sizes, inputs)
        factors = _image(lowering, x, joins), packed
        sums = self._run(lowering, factors, (down, across), sizes, self.as_nhwc, inputs, out, joins)
        return from_nhwc(sums, self.channels_first, len(shape))

    def cut(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> Cut | None:
        (x, weight, *operands), shape = inputs, self.sums.shape
        if 0 in (*x.shape, *shape):
            return None
        filters, channels = shape[self.channel_axis], x.shape[self.channel_axis]
        is_mostly_weight = _PACKING_COST * weight.size > x.size + math.prod(shape)
        if is_mostly_weight and filters > GROUP_COLUMNS and self.groups == 1 and not self.packing:
            return self._by_filters(lowering, inputs, out)
        if x.ndim < 4:
            return None
        whole = self
        if not self.packing and not is_depthwise(weight.shape, self.groups):
            weight = _packed(lowering, weight, self._joins_taps(channels), self.groups).view
            whole = replace(self, packing=Packing.of_b(filters // self.groups))
        depth = channels // self.groups * self.down.taps * self.across.taps
        sizes = math.prod(shape) // filters, depth, filters
        cut = by_rows(lambda _: whole, shape, [x, weight, *operands], sizes)
        return cut._replace(copy_cost=_TURNING_COST if self.channels_first else 1)

    def _by_filters(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> Cut:
        sums, axis = self.sums, self.channel_axis
        image = _image(lowering, self.as_nhwc(inputs[0]), joins=False).made(lowering)
        sizes = image.shape[0], self.down.outputs, self.across.outputs, sums.shape[axis]
        whole = empty_lines("conv2d", lowering, sizes, sums.out_dtype)
        x, result = (from_nhwc(v, self.channels_first, len(sums.shape)) for v in (image, whole))
        assert isinstance(x, list) and isinstance(result, list)

        def with_filters(count: int) -> Convolve:
            shape = (*sums.shape[:axis], count, *sums.shape[axis:][1:])
            return replace(self, sums=sums._replace(shape=shape))

        cut = by_columns(with_filters, sums.shape, [*x, *inputs[1:]], (0, axis), out or result[0])
        return cut._replace(copy_cost=_PACKING_COST)

    @property
    def channel_axis(self) -> int:
        return -3 if self.channels_first else -1

    def _joins_taps(self, channels: int) -> bool:
        across = self.across
        return self.groups == across.dilation == 1 and can_join_taps(
            channels, self.sums.dtype.itemsize, across.taps
        )

    def depthwise(
        self,
        lowering: Lowering,
        inputs: Sequence[View],
        out: View | None,
        producer: Producer | None = None,
    ) -> list[View] | Refusal:
        kernel = kernel_for(lowering.chip, self.sums.dtype, self.precision, self.family)
        job, result = self.depthwise_job(lowering, inputs, out, producer)
        if refusal := run_jobs("conv2d", lowering, kernel, [job]):
            return refusal
        return from_nhwc(result, self.channels_first, len(self.sums.shape))

    def depthwise_job(
        self,
        lowering: Lowering,
        inputs: Sequence[View],
        out: View | None,
        producer: Producer | None,
    ) -> tuple[Map, View]:
        """With a producer, the first input is that one's."""
        sums, (x, weight, *given) = self.sums, inputs
        taps, flat = weight[:, 0].transpose(1, 2, 0), (weight.size // self.groups, self.groups)
        if taps.dtype == U8:
            source, taps = taps, empty_lines("conv2d", lowering, taps.shape, I8)
            lowering.tasks.append(HostTask(_less_128, (taps,), (source,), host_bytes=taps.nbytes))
        elif not taps.can_reshape(flat):
            taps = fill(lowering, taps, empty_lines("conv2d", lowering, taps.shape, taps.dtype))
        padding = word_of(sums.zero_point, producer.dtype if producer else x.dtype)
        window = Window(Combine.MULTIPLY_ADD, self.down, self.across, padding, taps.reshape(flat))
        operands = [self.as_nhwc(view[(None,) * (len(sums.shape) - view.ndim)]) for view in given]
        return window_job(
            *("conv2d", lowering, self.as_nhwc(x), window, self.stages, operands, sums.out_dtype),
            is_quantised=sums.is_quantised,
            out=out and self.as_nhwc(out),
            producer=producer,
        )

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
            lambda view: by_group(self.as_nhwc(view)),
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

    def as_nhwc(self, view: View) -> View:
        return as_nhwc(view, self.channels_first)


def _less_128(target: Array, source: Array) -> None:
    """The multiplier takes uint8 as the int8 that is 128 less."""
    target[...] = (source ^ 0x80).view(I8)


def _runs_shape(shape: Shape, joins: bool, groups: int) -> Shape:
    """(filter, tap, K), behind (group, image) if there are groups.

    Taps go down each column of the window. Where they are joined, each row counts as one.
    """
    filters, channels, rows, columns = shape
    runs = (rows, columns * channels) if joins else (rows * columns, channels)
    return (filters, *runs) if groups == 1 else (groups, 1, filters // groups, *runs)


def in_runs(weight: Array, joins: bool, groups: int) -> Array:
    order = (0, 2, 3, 1) if joins else (0, 3, 2, 1)
    return weight.transpose(order).reshape(_runs_shape(weight.shape, joins, groups))


def _block_weight(target: Array, weight: Array, packing: Packing, joins: bool, groups: int) -> None:
    block(target, in_runs(weight, joins, groups), packing)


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
