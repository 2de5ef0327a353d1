"""Each layer of a transformer makes the same mask and the same views again."""

import torch
from torch import fx

from npu_ops.torch.nodes import is_returned
from npu_ops.torch.transformers import ATTENTION

aten = torch.ops.aten

_REPEATED = aten.scalar_tensor.default, aten.unsqueeze.default, aten.view.default, aten.where.self


def drop_repeats(module: fx.GraphModule) -> None:
    """So that the CPU makes them once, and the array sees that products share their input."""
    first: dict[object, fx.Node] = {}
    for node in [*module.graph.nodes]:
        if node.op == "call_function" and node.target is not ATTENTION and node.is_impure():
            first.clear()
        elif node.target in _REPEATED and not is_returned(node):
            earlier = first.setdefault((node.target, repr(node.args), repr(node.kwargs)), node)
            if earlier is not node:
                node.replace_all_uses_with(earlier)
                module.graph.erase_node(node)
    module.recompile()
