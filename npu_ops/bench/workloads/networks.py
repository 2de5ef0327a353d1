"""Whole networks through `torch.compile`, with random weights."""

from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name

from npu_ops.bench.workload import Case, Workload, torch_tensor, values
from npu_ops.hardware.formats import BF16, F32, DType
from npu_ops.operators.calls.tensors import tensor_view

_PHOTOGRAPH = 3, 224, 224


def _network(
    name: str, builder: str, shape: tuple[int, ...], dtype: DType, **options: object
) -> Workload:
    def prepare() -> Case:
        import torch

        from npu_ops.torch import backend

        # Otherwise these would count as recompilations of one model, of which Dynamo allows few.
        torch.compiler.reset()
        make, images = resolve_name(f"npu_ops.torch.{builder}"), values(shape, dtype)
        x = tensor_view(images)
        model = make().eval().requires_grad_(False).to(x.dtype)
        compiled = torch.compile(
            model, backend=partial(backend, options=options | {"placement": "array"})
        )
        compiled(x)  # The first call packs the weights.
        return Case(
            partial(compiled, x),
            lambda: partial(make().eval().requires_grad_(False), torch_tensor(images)),
        )

    return Workload(f"networks/{name}", prepare)


tuned_network = partial(_network, precision="fast", frozen_weights=True)
_NETWORKS = (
    _network("resnet18-f32", "models.resnet18", (1, *_PHOTOGRAPH), F32),
    _network("resnet18-bf16", "models.resnet18", (1, *_PHOTOGRAPH), BF16),
    tuned_network("resnet18-bf16-fast-frozen", "models.resnet18", (1, *_PHOTOGRAPH), BF16),
    tuned_network("resnet18-bf16-fast-frozen-batch8", "models.resnet18", (8, *_PHOTOGRAPH), BF16),
    _network("mnist-f32", "models.mnist_network", (1000, 1, 28, 28), F32),
)
# PyTorch is an extra.
WORKLOADS = _NETWORKS if find_spec("torch") else ()
