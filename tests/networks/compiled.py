"""Runs a model through the backend and in PyTorch itself, and compares the two."""

import torch
from torch import nn

from npu_ops.networks.report import reporting


def compile_for_array(model, dynamic=None, **options):
    return torch.compile(model, backend="npu_ops", options=options, dynamic=dynamic, fullgraph=True)


def with_statistics(model):
    """In eval mode, with batch norms that are far from the identity."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.3)
            module.running_var.uniform_(0.5, 2)
            if module.affine:
                module.weight.data.uniform_(0.5, 1.5)
                module.bias.data.normal_(0, 0.3)
    return model.eval()


def small_network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 5)
    return with_statistics(nn.Sequential(*layers))


@torch.no_grad()
def agrees(model, *inputs, compiled=None, tolerance=1e-4):
    """Results, their strides and writes to the inputs must be PyTorch's. Gives the report."""
    ours, theirs = ([each.clone() for each in inputs] for _ in range(2))
    with reporting(timed=False) as report:
        result = (compile_for_array(model) if compiled is None else compiled)(*ours)
    expected = model(*theirs)
    close = {"atol": tolerance, "rtol": tolerance, "equal_nan": True}
    torch.testing.assert_close((result, ours), (expected, theirs), **close)
    results, expecteds = (
        each if isinstance(each, tuple) else [each] for each in (result, expected)
    )
    for one, other in zip(results, expecteds, strict=True):
        assert one.stride() == other.stride()
    return report


def on_array(report):
    return [each.operator for each in report.placements if each.on_array]


def reason(report, operator):
    (found,) = {each.reason for each in report.placements if each.operator == operator}
    return found
