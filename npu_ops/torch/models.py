"""The two networks of the examples and of `npu-ops bench`. They start with random weights."""

import io
import warnings
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, filters, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(filters)
        self.conv2 = nn.Conv2d(filters, filters, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(filters)
        self.downsample = nn.Sequential()
        if stride != 1:
            self.downsample.append(nn.Conv2d(channels, filters, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(filters))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


def resnet18(width: int = 64, classes: int = 1000) -> nn.Module:
    """Its parameters have the names that timm's and torchvision's checkpoints use."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False),
        bn1=nn.BatchNorm2d(width),
        relu=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, stride=2, padding=1),
    )
    channels = width
    for stage, stride in enumerate((1, 2, 2, 2), start=1):
        filters = channels * stride
        layers[f"layer{stage}"] = nn.Sequential(
            _ResidualBlock(channels, filters, stride), _ResidualBlock(filters, filters, 1)
        )
        channels = filters
    layers.update(
        avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(channels, classes)
    )
    return nn.Sequential(layers)


def mnist_network() -> nn.Module:
    """From images of 1x28x28 to ten scores."""
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16 * 7 * 7, 10)),
    )


def as_onnx(model: nn.Module, images: Tensor) -> bytes:
    """With one input, "x", of any batch size."""
    file: Any = io.BytesIO()
    # PyTorch deprecates this exporter, but the other one needs ONNX Script.
    with warnings.catch_warnings(action="ignore"):
        axes = {"x": {0: "batch"}}
        torch.onnx.export(
            model, (images,), file, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
    return bytes(file.getvalue())
