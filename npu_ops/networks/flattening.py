"""A linear layer on flattened images, which lie channels-last while its weight counts in planes.

Reordering the weight's rows once spares the host a copy of the images between two runs.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from npu_ops.hardware.formats import Array
from npu_ops.networks.products import Product
from npu_ops.operators.quantisation.tensors import Quantised, as_quantised


def is_flattening(images: Array, result: Array) -> bool:
    if images.ndim != 4 or result.shape != (len(images), math.prod(images.shape[1:])):
        return False
    return result.size > 0 and 1 < images.shape[1] < result.shape[1]


def takes_rows_in_any_order(product: Product) -> bool:
    weight: Any = as_quantised(product.weight).values
    return not (product.window or product.blocks) and weight.ndim == 2


def reading_channels_last(product: Product, images: Array) -> Product:
    rows = images.transpose(0, 2, 3, 1).reshape(len(images), -1)
    return product._replace(x=_changed(product.x, lambda _: rows))


def with_rows_channels_last(product: Product, channels: int) -> Product:
    def reordered(weight: Array) -> Array:
        return weight.reshape(channels, -1, weight.shape[1]).swapaxes(0, 1).reshape(weight.shape)

    return product._replace(weight=_changed(product.weight, reordered))


def _changed(factor: Any, change: Callable[[Any], Array]) -> Any:
    if isinstance(factor, Quantised):
        return dataclasses.replace(factor, values=change(factor.values))
    return change(factor)
