"""`scaled_dot_product_attention`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from npu_ops.designs.gemm.attention.blocks import block_attention
from npu_ops.designs.gemm.attention.plan import Attention
from npu_ops.designs.gemm.attention.rows import RowAttention
from npu_ops.designs.gemm.kernels import PRECISIONS, Family, kernel_for
from npu_ops.designs.gemm.products.plan import plan_of
from npu_ops.designs.gemm.products.variants import DIRECT
from npu_ops.hardware.formats import F32, FLOATS, U8, Array, DType
from npu_ops.hardware.views import Shape, View, as_operands
from npu_ops.limits import MAX_HEAD_SIZE, MAX_KEYS, check_limit
from npu_ops.operators.arguments import flag, one_of, tensor
from npu_ops.operators.families import MatrixOperation
from npu_ops.operators.lines import (
    empty_lines,
    in_lines,
    may_write,
    with_last_stride,
    without_repeats,
)
from npu_ops.operators.operands import check_result
from npu_ops.operators.post_ops import scalar
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import HostTask, Lowering
from npu_ops.runtime.plan import Choice

_NAME = "scaled_dot_product_attention"
_BOOL = np.dtype(bool)


def scaled_dot_product_attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    attn_mask: ArrayLike | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    precision: str = "highest",
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """`softmax(q @ k.mT * scale + attn_mask) @ v`. A query that sees no key gives zeros.

    Parameters
    ----------
    q, k, v
        Arrays of `[..., position, feature]`, all float32, float16 or bfloat16. Their leading axes
        broadcast.
    attn_mask
        It broadcasts to `[..., query, key]`. Booleans are True where a query may see a key. Floats,
        of the type of `q` or float32, are added to the scores.
    is_causal
        Whether query i sees only keys 0 to i.
    scale
        One over the square root of the features of `q`, unless it is given.
    enable_gqa
        Whether each head of `k` and `v`, on the third axis from the end, serves several of `q`.
    precision
        "highest", "high" or "fast", as for `gemm`.
    out, device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        An array of `[..., query, feature of v]`, in the type of `q`.

    Raises
    ------
    TypeError
        If an array has another type.
    ValueError
        If the shapes do not agree.

    Examples
    --------
    >>> q, v = np.zeros((2, 1), np.float16), np.float16([[2], [4]])
    >>> npu.scaled_dot_product_attention(q, q, v, is_causal=True).ravel()
    array([2., 3.], dtype=float16)
    """
    return attend(q, k, v, attn_mask, is_causal, scale, enable_gqa, precision, out, device)


def attend(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    attn_mask: ArrayLike | None,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    precision: str = "highest",
    out: Array | None = None,
    device: str | None = None,
    blind_is_nan: bool = False,
) -> Array:
    """With `blind_is_nan`, a query that sees no key gives NaN, as a softmax by itself would."""
    q, k, v = (tensor(_NAME, name, x, FLOATS) for name, x in zip("qkv", (q, k, v), strict=True))
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError(
            f"{_NAME}: q, k and v are {q.dtype}, {k.dtype} and {v.dtype}; convert them to one type"
        )
    leading, groups = _leading(q.shape, k.shape, v.shape, flag(_NAME, "enable_gqa", enable_gqa))
    inputs, scores = [q, k, v], (*leading, q.shape[-2], k.shape[-2])
    if attn_mask is not None:
        inputs.append(_mask(attn_mask, q.dtype, scores))
    scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else scalar(_NAME, "scale", scale)
    check_result(_NAME, shape := (*scores[:-1], v.shape[-1]), q.dtype, out)
    options = flag(_NAME, "is_causal", is_causal), one_of(_NAME, "precision", precision, PRECISIONS)
    operation = Attend(q.dtype, shape, groups, scale, *options, blind_is_nan)
    return call(operation, inputs, [(shape, q.dtype)], out, device)[0]


@dataclass(frozen=True)
class Attend(MatrixOperation):
    """Its inputs are q, k, v and any mask."""

    dtype: DType
    shape: Shape  # of the result
    groups: int  # the heads of q that share one of k and v
    scale: float
    is_causal: bool
    precision: str
    blind_is_nan: bool
    prefers = Family.LANGUAGE

    @property
    def rows(self) -> int:
        return self.shape[-2]

    def lower(self, lowering: Lowering, inputs: Sequence[View], out: View | None) -> list[View]:
        q, k, v, *masks = inputs
        if 0 in self.shape or not k.shape[-2]:
            return [lowering.zero(lowering.empty(self.shape, self.dtype))]
        if not q.shape[-1]:
            q, k = (lowering.zero(lowering.empty((x.shape[-2], 1), x.dtype)) for x in (q, k))
        read = [self._readable(lowering, view) for view in (q, k, v)]
        read += (self._additive(lowering, mask, k.shape[-2]) for mask in masks)
        is_direct = out and may_write(lowering, out, self.dtype, read)
        result = out if out and is_direct else self._empty(lowering)

        views = [self._by_head(view) for view in (*read[:3], result, *read[3:])]
        if self.groups > 1 and self.shape[-2] == 1 and not self.is_causal:
            views = [_heads_as_queries(view, index in (1, 2)) for index, view in enumerate(views)]
        operands, (q, k, v, target, *masks) = _as_few_operands(views)
        kernel = kernel_for(lowering.chip, self.dtype, self.precision, self.family)
        options = self.scale, self.is_causal, self.blind_is_nan
        job = Attention(q, k, v, target, masks[0] if masks else None, *options)
        blocks, choice = block_attention(kernel, job), Choice(DIRECT.name, {})
        if blocks and blocks.packer:
            operands.append(lowering.empty(blocks.packer.panels.shape, U8))
            lowering.run(plan_of(kernel, blocks.packer.rounds(), choice, "packs K and V"), operands)
        tiles = blocks or RowAttention(kernel, job)
        plan = replace(
            plan_of(kernel, tiles.rounds(), choice, f"attention, {tiles}"),
            needed_read_bytes=sum(view.nbytes for view in read),
            needed_write_bytes=result.nbytes,
            multiply_adds=math.prod(self.shape[:-1]) * k.shape[-2] * (k.shape[-1] + v.shape[-1]),
        )
        lowering.run(plan, operands)
        return [result]

    def _readable(self, lowering: Lowering, view: View) -> View:
        return in_lines(_NAME, lowering, without_repeats(view, kept_axes=2)).made(lowering)

    def _additive(self, lowering: Lowering, mask: View, keys: int) -> View:
        mask = without_repeats(mask[(None,) * max(0, 2 - mask.ndim)])
        mask = mask.broadcast_to((*mask.shape[:-1], keys))
        if mask.dtype != _BOOL:
            return self._readable(lowering, mask)
        added = empty_lines(_NAME, lowering, mask.shape, self.dtype)
        lowering.tasks.append(HostTask(_as_additive, (added,), (mask,), host_bytes=added.nbytes))
        return added

    def _empty(self, lowering: Lowering) -> View:
        """A position's heads lie side by side, so that merging them takes no copy."""
        if len(self.shape) < 4:
            return empty_lines(_NAME, lowering, self.shape, self.dtype)
        *batch, heads, queries, width = self.shape
        return empty_lines(_NAME, lowering, (*batch, queries, heads, width), self.dtype).swapaxes(
            -2, -3
        )

    def _by_head(self, view: View) -> View:
        """As (..., head, 1, position, feature). Grouped, the heads are those of one group."""
        leading, own = self.shape[:-2], view.shape[-2:]
        if self.groups > 1:
            heads = view.shape[-3] if view.ndim > 2 else 1
            split = (heads // self.groups, self.groups) if heads == leading[-1] else (heads, 1)
            view = view.reshape((*view.shape[:-3], *split, *own))
            leading = (*leading[:-1], leading[-1] // self.groups, self.groups)
        view = view.broadcast_to((*leading, *own))
        view = view[tuple(0 if size == 1 else slice(None) for size in leading)]
        return with_last_stride(view[(None,) * (view.ndim == 2)][..., None, :, :])


def _heads_as_queries(view: View, has_keys: bool) -> View:
    """The lone queries of a group's heads see the same keys, which a core then converts once."""
    view = view[..., 0, :, :, :] if has_keys else view.swapaxes(-4, -2)[..., 0, :, :, :]
    return view[(None,) * (view.ndim == 3)]


def _as_few_operands(views: Sequence[View]) -> tuple[list[View], list[View]]:
    """A plan's operands, and the views as it names them.

    Those of q, k and v that lie in one buffer are one operand, so that a transfer can span them.
    """
    spans = []
    for view in views[:3]:
        starts, ends = zip(*(x.bounds for x in views[:3] if x.buffer == view.buffer), strict=True)
        spans.append(View.contiguous(view.buffer, [max(ends) - min(starts)], U8, min(starts)))
    operands = [*dict.fromkeys(spans), *views[3:]]
    named = [
        view.moved(operands.index(span) + 1, -span.offset)
        for view, span in zip(views, spans, strict=False)
    ]
    return operands, [*named, *as_operands(*operands)[3 - len(views) :]]


def _as_additive(target: Array, mask: Array) -> None:
    target[...] = -np.inf
    np.copyto(target, target.dtype.type(0), where=mask)


def _leading(q: Shape, k: Shape, v: Shape, is_grouped: bool) -> tuple[Shape, int]:
    """The result's axes before its last two, and how many of q's heads share one of k's."""
    shapes = f"{_NAME}: q, k and v have shapes {q}, {k} and {v}"
    if min(map(len, (q, k, v))) < 2 + is_grouped:
        raise ValueError(f"{shapes}; each is (..., {'head, ' * is_grouped}position, feature)")
    if q[-1] != k[-1]:
        raise ValueError(f"{shapes}; q and k differ in their features, on the last axis")
    if k[-2] != v[-2]:
        raise ValueError(f"{shapes}; k and v differ in their positions, on the last axis but one")
    check_limit(_NAME, "the number of keys", k[-2], MAX_KEYS)
    check_limit(_NAME, "the size of a head", max(k[-1], v[-1]), MAX_HEAD_SIZE)
    groups = 1
    if is_grouped and (heads := max(k[-3], v[-3])) > 1:
        groups, rest = divmod(q[-3], heads)
        if rest or min(k[-3], v[-3]) not in (1, heads):
            raise ValueError(f"{shapes}; k and v need one number of heads, which divides q's")
        k, v = ((*each[:-3], 1, *each[-2:]) for each in (k, v))
    try:
        return np.broadcast_shapes(q[:-2], k[:-2], v[:-2]), groups
    except ValueError:
        advice = "" if is_grouped else "; for grouped heads, pass enable_gqa=True"
        raise ValueError(f"{shapes}; their leading axes do not broadcast{advice}") from None


def _mask(given: ArrayLike, dtype: DType, scores: Shape) -> Array:
    mask = tensor(_NAME, "attn_mask", given, tuple(dict.fromkeys((_BOOL, F32, dtype))))
    fits = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.ndim > len(scores) or any(size not in (1, full) for size, full in fits):
        raise ValueError(
            f"{_NAME}: attn_mask has shape {mask.shape}, which does not broadcast to the scores' "
            f"{scores}"
        )
    return mask
