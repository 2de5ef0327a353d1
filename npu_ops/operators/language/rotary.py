"""Rotary positions and the write into a KV cache, as one step, for the PyTorch backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from npu_ops.designs.gemm.products.plan import plan_of
from npu_ops.designs.gemm.products.variants import DIRECT
from npu_ops.designs.gemm.rows.rotary import Heads, RotaryTiles
from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import View, as_operands
from npu_ops.limits import MAX_HEAD_SIZE, check_limit
from npu_ops.operators.lines import empty_lines, in_lines, may_write, without_repeats
from npu_ops.operators.maps.lowering import MapOperation
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Lowering, Operation
from npu_ops.pipeline.traced import Traced
from npu_ops.runtime.plan import Choice

_NAME = "rotary positions"


def rotated(x: Array, cos: Array, sin: Array) -> Array:
    """`x * cos + concatenate((-b, a), -1) * sin`, where a and b are the halves of x's last axis."""
    _check(x, 2)
    return call(Rotate(x.dtype), (x, cos, sin), [(x.shape, x.dtype)], None, None)[0]


def store(rows: Array, k: Array, v: Array) -> None:
    """`rows[0] = k` and `rows[1] = v`."""
    _check(k, 1)
    call(Store(rows.dtype, k.shape[0]), (k, v), [(rows.shape, rows.dtype)], rows, None)


def rotate_and_store(rows: Array, k: Array, v: Array, q: Array, cos: Array, sin: Array) -> Array:
    """As `store`, with rotary positions for k. It gives q with them, from the same step."""
    _check(k, 2)
    results = [(rows.shape, rows.dtype), (q.shape, q.dtype)]
    return call(Store(rows.dtype, k.shape[0]), (k, v, q, cos, sin), results, rows, None)[1]


def as_long_as(cache: Array, mask: Array) -> Array:
    """`cache[..., :keys, :]` for the mask's keys, as a step that serves any number of them."""
    shape = *cache.shape[:-2], mask.shape[-1], cache.shape[-1]
    rows: Any = call(FirstRows(), (cache, mask), [(shape, cache.dtype)], None, None)[0]
    if isinstance(rows, Traced):
        rows.base = cast(Traced, cache).base  # A write to it is a write to the cache.
    return cast(Array, rows)


def _check(x: Array, parts: int) -> None:
    check_limit(_NAME, "the size of a head", x.shape[-1], MAX_HEAD_SIZE)
    if x.ndim < 2 or not x.size:
        raise ValueError("it has no heads")
    if x.shape[-1] * x.itemsize % (parts * WORD_BYTES):
        raise ValueError("the DMA moves whole words, and its heads or their halves are not")


@dataclass(frozen=True)
class FirstRows(Operation):
    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        cache, mask = inputs
        return [cache[..., : mask.shape[-1], :]]


@dataclass(frozen=True)
class Rotate(MapOperation):
    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        x, *angles = inputs
        result = empty_lines(_NAME, lowering, x.shape, x.dtype)
        self._run(lowering, [Heads(x, result, tuple(angles))])
        return [result]

    def _run(self, lowering: Lowering, tensors: Sequence[Heads]) -> None:
        read = dict.fromkeys(view for each in tensors for view in (each.x, *each.angles))
        placed = {view: _readable(lowering, view) for view in read}
        placed |= {each.out: each.out for each in tensors}
        named = dict(zip(placed, as_operands(*placed.values()), strict=True))
        numbered = [
            Heads(named[x], named[out], tuple(named[each].broadcast_to(x.shape) for each in angles))
            for x, out, angles in tensors
        ]
        tiles = RotaryTiles(kernel := self.kernel(lowering), numbered)
        plan = plan_of(kernel, tiles.rounds(), Choice(DIRECT.name, {}), f"{_NAME}, {tiles}")
        lowering.run(plan, [*placed.values()])


@dataclass(frozen=True)
class Store(Rotate):
    batch: int

    @property
    def token_rows(self) -> int:
        return self.batch

    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        assert out is not None
        if not may_write(lowering, out, out.dtype, inputs):
            out = empty_lines(_NAME, lowering, out.shape, out.dtype)
        (k, v, *rest), angles = inputs, tuple(inputs[3:])
        turned = [
            Heads(q, empty_lines(_NAME, lowering, q.shape, q.dtype), angles) for q in rest[:1]
        ]
        self._run(lowering, [*turned, Heads(k, out[0], angles), Heads(v, out[1])])
        return [out, *(each.out for each in turned)]


def _readable(lowering: Lowering, view: View) -> View:
    return (
        in_lines(_NAME, lowering, without_repeats(view, 1)).made(lowering).broadcast_to(view.shape)
    )
