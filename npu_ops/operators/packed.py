"""Weights that `pack` and `pack_conv2d` have prepared."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from npu_ops.designs.gemm.kernels import PRECISIONS, Kernel, kernel_for
from npu_ops.designs.gemm.products.packing import Packer, Packing, block
from npu_ops.designs.gemm.products.plan import plan_of
from npu_ops.designs.gemm.products.spec import Packed
from npu_ops.designs.gemm.products.variants import BLOCKED
from npu_ops.devices import get_device
from npu_ops.hardware.formats import I8, U8, Array, DType
from npu_ops.hardware.views import Shape, View, as_operands
from npu_ops.operators.arguments import check_size
from npu_ops.pipeline.executable import real_run
from npu_ops.pipeline.graph import run_step
from npu_ops.pipeline.lowering import Lowering, Operation
from npu_ops.runtime.plan import Choice
from npu_ops.runtime.profiling import count_copy
from npu_ops.runtime.weights import frozen_bytes, frozen_copy

_OPERATORS = {"pack": "gemm", "pack_conv2d": "conv2d", "pack_linear": "linear"}
_AS_BLOCKED = Choice(BLOCKED.name, {})


@dataclass(frozen=True, eq=False)
class PackedWeight:
    """A weight in a device buffer, in the order and the format that the cores read.

    `pack` and its kin make one. It has the `shape` and `dtype` of the array that was packed, and
    the `precision` that it serves. It is not an array, so its values cannot be read back.

    Examples
    --------
    >>> npu.pack(np.ones((3, 2), np.float32)).shape
    (3, 2)
    """

    shape: Shape
    dtype: DType
    precision: str
    packed_by: str = field(repr=False)
    data: Array = field(repr=False)
    packing: Packing | None = field(repr=False)  # a vector, or an empty weight, stays as it is
    original: Array | None = field(default=None, repr=False)
    groups: int = field(default=1, repr=False)  # of a convolution
    merged: int = field(default=1, repr=False)  # so many of its groups are multiplied as one

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    def __array__(self, *_: object, **__: object) -> NoReturn:
        operator = _OPERATORS[self.packed_by]
        raise TypeError(
            f"a PackedWeight is only {operator}'s weight; use the array that was packed"
        )


def packed_weight(
    operator: str, weight: Array, lines: Array | None, precision: str, device: str | None
) -> PackedWeight:
    """`lines` is the weight, indexed (..., column of the result, tap, K)."""
    target, described = get_device(device), (weight.shape, weight.dtype, precision, operator)
    if lines is None or not weight.size:
        return PackedWeight(*described, frozen_copy(target.memory, weight), None)
    packing = Packing.of_b(lines.shape[-3])
    shape = packing.shape(lines.shape, weight.dtype)
    check_size(operator, "the packed weight", shape, U8)
    kernel = kernel_for(target.chip, I8 if weight.dtype == U8 else weight.dtype, precision)
    if kernel.block_float:
        # The array converts it, so that only the cores need to know how bfp16 lies in memory.
        packing = packing._replace(kernel=kernel)
        block(blocked := target.memory.empty(shape, U8), lines, packing)
        with real_run():
            (converted,) = run_step(_Convert(packing, lines.shape), [blocked], None, target)
        return PackedWeight(*described, frozen_copy(target.memory, converted), packing)

    def fill(flat: Array) -> None:
        block(flat.reshape(shape), lines, packing)

    count_copy(weight.nbytes)
    data = frozen_bytes(target.memory, math.prod(shape), fill)
    return PackedWeight(*described, data.reshape(shape), packing)


def unpacked(
    operator: str, weight: Array | PackedWeight, precision: str
) -> tuple[Array, Packing | None]:
    """What a call passes on as its weight, if that was packed for such a call."""
    if not isinstance(weight, PackedWeight):
        return weight, None
    (packer,) = (name for name, served in _OPERATORS.items() if served == operator)
    if weight.packed_by != packer:
        raise TypeError(f"{operator}: the weight comes from {weight.packed_by}; use {packer}")
    if weight.precision not in (PRECISIONS[0], precision) and weight.dtype not in (I8, U8):
        raise ValueError(
            f"{operator}: the weight was packed for precision {weight.precision!r}, and the call "
            f"asks for {precision!r}; use {packer}(weight, {precision!r}), or pack it at "
            f"{PRECISIONS[0]!r}, which serves every precision"
        )
    return weight.data, weight.packing


def as_vector(value: Any) -> Any:
    """The values of a packed vector. Anything else is returned as it is."""
    return value.data if isinstance(value, PackedWeight) and value.ndim == 1 else value


def add_packing(
    lowering: Lowering,
    kernel: Kernel,
    source: View | Packed,
    target: View,
    packing: Packing,
    sizes: Shape,
    choice: Choice = _AS_BLOCKED,
) -> None:
    """A step in which the array packs an operand, or converts one that the host has packed."""
    views = [source.view if isinstance(source, Packed) else source, target]
    read, written = as_operands(*views)
    named = source._replace(view=read) if isinstance(source, Packed) else read
    rounds = Packer(kernel, named, packing.of(written), packing.role, sizes).rounds()
    lowering.run(plan_of(kernel, rounds, choice, f"packs {packing.role.name}"), views)


@dataclass(frozen=True)
class _Convert(Operation):
    packing: Packing
    sizes: Shape

    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        packing, kernel = self.packing, self.packing.kernel
        assert kernel
        target = lowering.empty(packing.shape(self.sizes, kernel.dtype), U8)
        # A convolution's own groups pass for groups of panels.
        source, converted = (
            each.reshape((1, math.prod(each.shape[:-2]), 1, *each.shape[-2:]))
            for each in (inputs[0], target)
        )
        sizes = source.shape[1] * packing.size, target.shape[-2] * kernel.step
        unconverted = packing._replace(kernel=None).of(source)
        add_packing(lowering, kernel, unconverted, converted, packing, sizes)
        return [target]
