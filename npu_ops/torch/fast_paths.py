"""`nn.MultiheadAttention` and `nn.TransformerEncoderLayer` are each one operator in inference.

These spell them out, so that the array can take their layers. The arguments are ATen's.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_KEY_PADDING = 1


def _heads(projected: Tensor, count: int) -> Tensor:
    return torch.unflatten(projected, -1, (count, -1)).transpose(1, 2)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    features: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    if query.is_nested or not (query is key is value):
        return NotImplemented
    q, k, v = (
        _heads(each, heads) for each in functional.linear(query, qkv_weight, qkv_bias).chunk(3, -1)
    )
    if mask is not None:
        # The fast path hides a key wherever the mask is not 0.
        mask = mask[:, None, None] if mask_type == _KEY_PADDING else mask
        mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill(mask != 0, -torch.inf)
    weights = None
    if need_weights:
        scores = q @ k.mT * (features // heads) ** -0.5
        weights = (scores if mask is None else scores + mask).softmax(-1)
        attended, weights = weights @ v, weights.mean(1) if average_weights else weights
    else:
        attended = functional.scaled_dot_product_attention(q, k, v, mask)
    return functional.linear(attended.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(
    x: Tensor,
    features: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    *rest: Any,
) -> Any:
    if x.is_nested:
        return NotImplemented
    first_norm, second_norm, up, down = (rest[at : at + 2] for at in range(0, 8, 2))
    mask, mask_type = (*rest[8:], None, None)[:2]

    def attend(y: Tensor) -> Any:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _attention(y, y, y, features, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(y, *up)), *down)

    for block, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(functional.layer_norm(x, (features,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), (features,), weight, bias, eps)
    return x


DECOMPOSITIONS: dict[object, Callable[..., Any]] = {
    torch.ops.aten._native_multi_head_attention.default: _attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
