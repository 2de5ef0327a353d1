"""The step that writes a layer's new keys and values into its cache, for the PyTorch backend."""

from collections.abc import Sequence
from dataclasses import dataclass

from npu_ops.hardware.formats import Array
from npu_ops.hardware.views import View
from npu_ops.operators.concatenation import Share, fill_places
from npu_ops.operators.lines import empty_lines
from npu_ops.operators.maps import MapOperation
from npu_ops.operators.rotary import rotary_shares
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Lowering, Refusal

_NAME = "a KV cache"


def store(rows: Array, k: Array, v: Array) -> None:
    """`rows[0] = k` and `rows[1] = v`."""
    call(Store(rows.dtype), (k, v), [(rows.shape, rows.dtype)], rows, None)


def rotate_and_store(rows: Array, k: Array, v: Array, q: Array, cos: Array, sin: Array) -> Array:
    """As `store`, with rotary positions for k. It gives q with them, from the same step."""
    results = [(rows.shape, rows.dtype), (q.shape, q.dtype)]
    return call(Store(rows.dtype), (k, v, q, cos, sin), results, rows, None)[1]


@dataclass(frozen=True)
class Store(MapOperation):
    def lower(
        self, lowering: Lowering, inputs: Sequence[View], out: View | None
    ) -> list[View] | Refusal:
        assert out is not None
        k, v, *rotary = inputs
        results, shares = [out], [Share([v], out[1], ())]
        if rotary:
            q, cos, sin = rotary
            results.append(empty_lines(_NAME, lowering, q.shape, q.dtype))
            shares += rotary_shares(lowering, k, cos, sin, out[0])
            shares += rotary_shares(lowering, q, cos, sin, results[1])
        else:
            shares.append(Share([k], out[0], ()))
        return fill_places(_NAME, lowering, self.kernel(lowering), shares) or results
