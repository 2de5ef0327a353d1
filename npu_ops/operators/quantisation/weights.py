"""What a quantised product needs to know of its weight, which `pack` works out once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from npu_ops.devices import get_device
from npu_ops.hardware.formats import I8, Array
from npu_ops.hardware.views import Shape
from npu_ops.operators.packed import PackedWeight
from npu_ops.operators.quantisation.tensors import as_quantised, as_signed, scales, zero_points
from npu_ops.runtime.buffers import Memory
from npu_ops.runtime.weights import frozen_copy

_MOST_KEPT_ROWS = 16


class Signature(NamedTuple):
    """An operator's names, and where its weight has the output channels."""

    operator: str
    input_name: str
    weight_name: str
    has_filters: bool

    def channels_and_depth(self, shape: Shape) -> tuple[int, int]:
        if self.has_filters:
            return shape[0], math.prod(shape[1:])
        return (shape[-1], shape[-2]) if len(shape) > 1 else (1, math.prod(shape))

    def per_channel(self, vector: Array) -> Array:
        """Shaped to broadcast to the weight."""
        return vector.reshape(-1, 1, 1, 1) if self.has_filters else vector

    def channel_sums(self, weight: Array) -> Array:
        """Indexed (..., output channel)."""
        axes = (1, 2, 3) if self.has_filters else max(weight.ndim - 2, 0)
        return np.atleast_1d(weight.sum(axes, np.int64))


GEMM, CONV2D = Signature("gemm", "a", "b", False), Signature("conv2d", "x", "weight", True)


class Parameters(NamedTuple):
    scale: Array | None
    zero_point: Array

    @classmethod
    def of(cls, signature: Signature, given: Any, values: Array) -> "Parameters":
        weight, (operator, _, name, _) = as_quantised(given), signature
        channels, _ = signature.channels_and_depth(values.shape)
        return cls(
            None if weight.scale is None else scales(operator, name, weight.scale, channels),
            zero_points(operator, name, weight.zero_point, values.dtype, channels),
        )

    def as_weight(self, signature: Signature, values: Array) -> Array | None:
        """A weight that is all zero points, unless they are zero. Its sums are taken off."""
        signed = as_signed(values.dtype, self.zero_point).astype(I8)
        if not signed.any():
            return None
        return np.broadcast_to(signature.per_channel(signed), values.shape)

    def magnitudes(self, signature: Signature, values: Array) -> Array:
        """Each channel's sum of distances from its zero point, which bounds its results."""
        centred = values - signature.per_channel(self.zero_point).astype(np.int16)
        return signature.channel_sums(np.abs(centred, out=centred))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class QuantisedWeight(PackedWeight):
    parameters: Parameters
    channel_sums: Array
    magnitudes: Array
    zero_points: PackedWeight | None
    memory: Memory
    _rows: dict[object, Array] = field(default_factory=dict)

    def on_device(self, row: Array) -> Array:
        """A copy that lasts, so that a layer's calls need not copy its offsets or multipliers."""
        key = row.dtype, row.shape, row.tobytes()
        if (kept := self._rows.get(key)) is None:
            if len(self._rows) >= _MOST_KEPT_ROWS:
                self._rows.clear()
            kept = self._rows[key] = frozen_copy(self.memory, row)
        return kept


def packed_integers(
    signature: Signature,
    given: Any,
    values: Array,
    pack: Callable[[Array], PackedWeight],
    device: str | None,
) -> QuantisedWeight:
    packer = "pack_conv2d" if signature.has_filters else "pack"
    parameters = Parameters.of(signature._replace(operator=packer), given, values)
    zeros = parameters.as_weight(signature, values)
    return QuantisedWeight(
        **vars(pack(values)),
        parameters=parameters,
        channel_sums=signature.channel_sums(values),
        magnitudes=parameters.magnitudes(signature, values),
        zero_points=None if zeros is None else pack(zeros),
        memory=get_device(device).memory,
    )
