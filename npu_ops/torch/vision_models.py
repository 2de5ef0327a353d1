"""ResNet-50, MobileNetV2 and YOLOv8n's layers, for `npu-ops bench`. They have random weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def _layer(
    channels: int,
    filters: int,
    size: int = 1,
    stride: int = 1,
    groups: int = 1,
    activation: type[nn.Module] = nn.Identity,
) -> nn.Sequential:
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    # PyTorch's own weights would shrink the signal at each layer, until only biases were left.
    nn.init.kaiming_normal_(convolution.weight, 1 if activation is nn.Identity else 0)
    norm = nn.BatchNorm2d(filters)
    nn.init.normal_(norm.bias, std=0.1)
    return nn.Sequential(convolution, norm, activation())


class _Residual(nn.Module):
    def __init__(self, *layers: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.layers, self.shortcut = nn.Sequential(*layers), shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers(x) + self.shortcut(x)
        return y


def _classifier(layers: list[nn.Module], channels: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def resnet50() -> nn.Module:
    channels = 64
    layers: list[nn.Module] = [_layer(3, channels, 7, 2, activation=nn.ReLU), nn.MaxPool2d(3, 2, 1)]
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            residual = _Residual(
                _layer(channels, width, activation=nn.ReLU),
                _layer(width, width, 3, stride, activation=nn.ReLU),
                _layer(width, 4 * width),
                shortcut=None if block else _layer(channels, 4 * width, 1, stride),
            )
            layers += residual, nn.ReLU()
            channels = 4 * width
    return _classifier(layers, channels)


def mobilenet_v2() -> nn.Module:
    channels = 32
    layers: list[nn.Module] = [_layer(3, channels, 3, 2, activation=nn.ReLU6)]
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for filters, blocks, stride in stages:
        for block in range(blocks):
            wide = channels if filters == 16 else 6 * channels
            inner = [] if wide == channels else [_layer(channels, wide, activation=nn.ReLU6)]
            inner.append(_layer(wide, wide, 3, 1 if block else stride, wide, nn.ReLU6))
            inner.append(_layer(wide, filters))
            layers += [_Residual(*inner)] if block else inner
            channels = filters
    return _classifier([*layers, _layer(channels, 1280, activation=nn.ReLU6)], 1280)


def _silu_layer(channels: int, filters: int, size: int = 1, stride: int = 1) -> nn.Sequential:
    return _layer(channels, filters, size, stride, activation=nn.SiLU)


class _CrossStage(nn.Module):
    """YOLOv8's C2f."""

    def __init__(self, channels: int, filters: int, blocks: int = 1, *, adds: bool = False) -> None:
        super().__init__()
        half, block = filters // 2, _Residual if adds else nn.Sequential
        self._half, self.first = half, _silu_layer(channels, filters)
        self.blocks = nn.ModuleList(
            block(_silu_layer(half, half, 3), _silu_layer(half, half, 3)) for _ in range(blocks)
        )
        self.last = _silu_layer((2 + blocks) * half, filters)

    def forward(self, x: Tensor) -> Tensor:
        parts = [*self.first(x).split(self._half, 1)]
        for block in self.blocks:
            parts.append(block(parts[-1]))
        y: Tensor = self.last(torch.cat(parts, 1))
        return y


class _Yolo(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = _silu_layer(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_silu_layer(n // 2, n, 3, 2), _CrossStage(n, n, blocks, adds=True))
            for n, blocks in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.before_pools, self.after_pools = _silu_layer(256, 128), _silu_layer(512, 256)
        self.upward = nn.ModuleList([_CrossStage(384, 128), _CrossStage(192, 64)])
        self.shrink = nn.ModuleList(_silu_layer(n, n, 3, 2) for n in (64, 128))
        self.downward = nn.ModuleList([_CrossStage(192, 128), _CrossStage(384, 256)])
        self.boxes, self.classes = (
            nn.ModuleList(
                nn.Sequential(_silu_layer(c, n, 3), _silu_layer(n, n, 3), nn.Conv2d(n, n, 1))
                for c in (64, 128, 256)
            )
            for n in (64, 80)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pools = [self.before_pools(maps.pop())]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        rising = [self.after_pools(torch.cat(pools, 1))]
        for stage in self.upward:
            larger = functional.interpolate(rising[-1], scale_factor=2)
            rising.append(stage(torch.cat([larger, maps.pop()], 1)))
        falling = [rising.pop()]
        for shrink, stage in zip(self.shrink, self.downward, strict=True):
            falling.append(stage(torch.cat([shrink(falling[-1]), rising.pop()], 1)))
        heads = zip(falling, self.boxes, self.classes, strict=True)
        return tuple(torch.cat([boxes(y), classes(y)], 1) for y, boxes, classes in heads)


def yolov8n() -> nn.Module:
    """Up to the three maps of raw boxes and class scores, which the CPU would then decode."""
    return _Yolo()
