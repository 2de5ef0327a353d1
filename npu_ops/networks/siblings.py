"""Products that share their input, as attention's Q, K and V do, and so run as one."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from npu_ops.hardware.formats import Array
from npu_ops.hardware.rates import LINE_BYTES
from npu_ops.hardware.views import View
from npu_ops.networks.graph import VIEWS, Chain, Role
from npu_ops.networks.products import Product, matmul


def sibling_groups(
    chains: Sequence[Chain], constants: Collection[str], outputs: Collection[str]
) -> dict[Chain, list[Chain]]:
    """By their first chain. Each is a weight's product and its bias, which the host never reads."""
    by_input: defaultdict[str, list[Chain]] = defaultdict(list)
    for chain in chains:
        head, *rest = chain
        made = {node.outputs[0] for node in chain}
        read = {name for node in chain for name in node.inputs if name not in constants} - made
        is_plain = all(node.role in VIEWS or node.operator.lower() == "add" for node in rest)
        has_weight = head.role is Role.MATMUL and head.weights[0] in constants
        if has_weight and is_plain and len(read) == 1 and made.isdisjoint(outputs):
            by_input[read.pop()].append(chain)
    return {group[0]: group for group in by_input.values() if len(group) > 1}


def can_join(products: Sequence[Product]) -> bool:
    """Whether each result can be a view of some columns of one, which start on a line."""
    return all(
        each.x is products[0].x
        and (each.alpha, each.beta) == (1, 1)
        and not each.post_ops
        and each.scale is None
        and each.blocks is None
        and (each.weight.ndim, each.weight.dtype) == (2, each.x.dtype)
        and each.weight.shape[0] == each.x.shape[-1]
        and each.weight.size > 0
        and each.weight.shape[1] * each.x.itemsize % LINE_BYTES == 0
        and (each.bias is None or _is_row_of(each))
        and _as_columns(each).can_reshape(each.shape)
        for each in products
    )


def joined_weight(products: Sequence[Product]) -> Array:
    return np.concatenate([each.weight for each in products], axis=1)


def joined_bias(products: Sequence[Product]) -> Array | None:
    if all(each.bias is None for each in products):
        return None
    zeros = (np.zeros(each.weight.shape[1], each.x.dtype) for each in products)
    pairs = zip(products, zeros, strict=True)
    return np.concatenate([zero if each.bias is None else each.bias for each, zero in pairs])


def run_joined(products: Sequence[Product], weight: Any, bias: Any, precision: str) -> list[Array]:
    sums = matmul(products[0].x, weight, bias).run(precision)
    spans = pairwise(accumulate((each.weight.shape[1] for each in products), initial=0))
    return [
        sums[..., first:end].reshape(each.shape)
        for each, (first, end) in zip(products, spans, strict=True)
    ]


def _is_row_of(product: Product) -> bool:
    bias, row = product.bias, product.weight.shape[1:]
    return isinstance(bias, np.ndarray) and (bias.shape, bias.dtype) == (row, product.x.dtype)


def _as_columns(product: Product) -> View:
    *leading, columns = product.sums_shape
    return View.contiguous(0, (*leading, 2 * columns), product.x.dtype)[..., :columns]
