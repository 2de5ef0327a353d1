"""Finds the smaller tensor that an attention mask only repeats.

Hugging Face's encoders spell out a padding mask for every query, by `query >= 0 and is_token[key]`.
One row of it spares the host and the array a matrix for each sentence.
"""

from typing import Any

import torch
from torch import fx

from npu_ops.torch.rewriting import add_call

aten = torch.ops.aten

_VIEWS = aten.expand.default, aten.slice.Tensor, aten.unsqueeze.default, aten.view.default


def before_broadcasting(node: Any) -> fx.Node:
    """A node that broadcasts to this one's values."""
    found: fx.Node = node
    match node.target, node.args:
        case aten.expand.default, (source, *_):
            found = before_broadcasting(source)
        case aten.bitwise_and.Tensor, (a, b) if _is_true(a) or _is_true(b):
            found = before_broadcasting(b if _is_true(a) else a)
        case aten.where.self, (condition, a, b) if not (a.meta["val"].ndim or b.meta["val"].ndim):
            if (smaller := before_broadcasting(condition)) is not condition:
                found = add_call(node, aten.where.self, smaller, a, b)
    return found if found.meta["val"].dtype == node.meta["val"].dtype else node


def _is_true(node: Any) -> bool:
    match node.target, node.args:
        case aten.new_ones.default, _:
            return node.meta["val"].dtype is torch.bool
        case aten.bitwise_and.Tensor, (a, b):
            return _is_true(a) and _is_true(b)
        case aten.ge.Scalar, (source, 0):
            return _is_position(source)
    return False


def _is_position(node: Any) -> bool:
    """Whether it counts from 0, and so is never negative."""
    if node.target in _VIEWS or (node.target is aten.add.Tensor and node.args[1] == 0):
        return _is_position(node.args[0])
    return node.target is aten.arange.default and node.meta["val"].dtype is torch.int64
