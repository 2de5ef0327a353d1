"""Each layer of a transformer makes the same mask and the same views again."""

import torch
from torch import fx

from npu_ops.torch.nodes import is_returned, is_write_or_draw

aten = torch.ops.aten

_REPEATED = (
    *(aten.add.Tensor, aten.arange.default, aten.scalar_tensor.default, aten.where.self),
    *(aten.slice.Tensor, aten.unsqueeze.default, aten.view.default),
)


def drop_repeats(graph: fx.Graph) -> None:
    """So that the CPU makes them once, and the array sees that products share their input."""
    first: dict[object, fx.Node] = {}
    for node in [*graph.nodes]:
        if is_write_or_draw(node):
            first.clear()
        elif node.target in _REPEATED and not is_returned(node):
            earlier = first.setdefault((node.target, repr(node.args), repr(node.kwargs)), node)
            if earlier is not node:
                node.replace_all_uses_with(earlier)
                graph.erase_node(node)
