"""Whether `placement="fastest"` ever loses to the CPU: python scripts/bench_placement.py [NAME...]

Each network runs in f32 with default options, from PyTorch and from ONNX, on both simulated chips.
The array's part of `total_us` is modelled. Where the CPU runs it all, the two figures time the same
work, and each is the least of several reports.
"""

import sys
from functools import partial

import torch
from bench_host import show

import npu_ops as npu
from npu_ops.torch import models, vision_models

NETWORKS = {
    "tiny": (models.mnist_network, (1, 1, 28, 28)),
    "resnet18": (models.resnet18, (1, 3, 224, 224)),
    "resnet50": (vision_models.resnet50, (1, 3, 224, 224)),
    "mobilenet-v2": (vision_models.mobilenet_v2, (1, 3, 224, 224)),
    "yolov8n": (vision_models.yolov8n, (1, 3, 640, 640)),
}
REPORTS = 5


def from_pytorch(model, x, device):
    torch.compiler.reset()
    options = {"device": device, "placement": "fastest"}
    compiled = torch.compile(model, backend=partial(npu.torch.backend, options=options))
    return partial(npu.torch.report, compiled, x)


def from_onnx(model, x, device):
    file = models.as_onnx(model, x)
    session = npu.onnx.InferenceSession(file, device=device, placement="fastest")
    return partial(session.report, {"x": x.numpy()})


@torch.no_grad()
def main():
    for name in sys.argv[1:] or NETWORKS:
        make, shape = NETWORKS[name]
        model, x = make().eval(), torch.randn(shape)
        for reporter in (from_pytorch, from_onnx):
            for chip in ("npu1", "npu2"):
                report = reporter(model, x, f"sim:{chip}")
                count = 1 if report(timed=False).dispatches else REPORTS
                reports = [report() for _ in range(count)]
                total_us = min(each.total_us for each in reports)
                cpu_us = min(each.cpu_us for each in reports)
                where = "array" if reports[0].dispatches else "CPU"
                what = (
                    f"{name} {reporter.__name__} {chip}, {where}: {total_us:.0f} / {cpu_us:.0f} us"
                )
                show(what, total_us / cpu_us, "x", "1.1 or less")


if __name__ == "__main__":
    main()
