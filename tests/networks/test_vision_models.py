"""Whole convolutional networks, which cross to the array once and come back once."""

import copy

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as fn

import npu_ops as npu
from npu_ops.torch import vision_models
from tests.networks.compiled import agrees, compile_for_array, with_statistics


class Wired(nn.Module):
    def __init__(self, wiring, *layers):
        super().__init__()
        self.wiring, self.layers = wiring, nn.ModuleList(layers)

    def forward(self, x):
        return self.wiring(x, *self.layers)


def conv(channels, filters, size=1, **options):
    return nn.Conv2d(channels, filters, size, padding=size // 2, **options)


def squeeze_and_excite():
    gate = nn.AdaptiveAvgPool2d(1), conv(24, 8), nn.ReLU(), conv(8, 24), nn.Hardsigmoid()
    return nn.Sequential(
        *(conv(3, 24, 3, stride=2), nn.Hardswish(), conv(24, 24, 5, groups=24), nn.SiLU()),
        Wired(lambda x, gate: x * gate(x), nn.Sequential(*gate)),
        conv(24, 10),
    )


def dense():
    def block(channels):
        layers = nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(), conv(channels, 12, 3))
        return Wired(lambda x, layers: torch.cat([x, layers(x)], 1), layers)

    pools = nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.AdaptiveMaxPool2d(1)
    return nn.Sequential(
        conv(3, 16, 3), block(16), block(28), *pools, nn.Flatten(), nn.Linear(40, 6)
    )


def grouped_u_net():
    def wiring(x, first, down, last):
        y = fn.pad(first(x), (0, x.shape[3] % 2, 0, x.shape[2] % 2))
        return last(torch.cat([fn.interpolate(down(fn.max_pool2d(y, 2)), scale_factor=2), y], 1))

    down = nn.Sequential(conv(32, 32, 3, groups=4), nn.BatchNorm2d(32), nn.ReLU())
    return Wired(wiring, conv(3, 32, 3), down, conv(64, 2))


def transposed_u_net():
    def wiring(x, first, down, up, again, last):
        y = first(x)
        larger = up(down(fn.pad(y, (0, 1, 0, 1))))
        return last(again(torch.cat([fn.pad(larger, (1, 0, 0, 1)), y], 1)))

    up = nn.Sequential(nn.ConvTranspose2d(24, 8, 2, 2), nn.BatchNorm2d(8), nn.ReLU())
    again = nn.ConvTranspose2d(24, 6, (4, 6), (2, 3), (1, 2), (1, 0))
    last = nn.AvgPool2d(1280, ceil_mode=True)
    return Wired(wiring, conv(3, 16, 3), nn.Conv2d(16, 24, 3, 2), up, again, last)


@torch.no_grad()
@pytest.mark.parametrize(
    ("make", "shape", "device"),
    [
        (squeeze_and_excite, (3, 3, 45, 31), "sim:npu1"),
        (dense, (5, 3, 19, 23), "sim:npu2"),
        (grouped_u_net, (2, 3, 21, 37), "sim:npu1"),
        (transposed_u_net, (2, 3, 13, 17), "sim:npu2"),
        (vision_models.mobilenet_v2, (1, 3, 33, 35), "sim:npu2"),
        (vision_models.yolov8n, (1, 3, 32, 64), "sim:npu1"),
    ],
)
def test_one_dispatch_is_as_accurate_as_pytorch(make, shape, device):
    model, x = with_statistics(make()).bfloat16(), torch.randn(shape).bfloat16()
    compiled = compile_for_array(model, device=device, frozen_weights=True)
    compiled(x)
    with npu.profile(timed=False) as counts:
        result = compiled(x)
    assert (counts.dispatches, counts.context_switches, counts.host_bytes) == (1, 0, x.nbytes)

    def flat(outputs):
        return torch.cat([each.double().flatten() for each in outputs])

    exact = flat(copy.deepcopy(model).double()(x.double()))
    assert (flat(result) - exact).norm() <= 1.5 * (flat(model(x)) - exact).norm()


@torch.no_grad()
@pytest.mark.parametrize("precision", ["high", "fast"])
def test_weights_that_the_array_converts_are_right_in_the_first_call(precision):
    model, x = conv(16, 16, 3).bfloat16(), torch.randn(1, 16, 9, 9).bfloat16()
    compiled = compile_for_array(model, device="sim:npu2", precision=precision)
    agrees(model, x, compiled=compiled, tolerance=0.05)


# Each keeps the shape of an image with an even number of channels.
_STEPS = [
    lambda a, b, w: fn.conv2d(a, w[0], padding="same"),
    lambda a, b, w: fn.conv2d(a, w[0][:, :1], w[1], padding=2, dilation=2, groups=a.shape[1]),
    lambda a, b, w: fn.conv2d(a, w[0][:, ::2], w[1], padding=1, groups=2),
    lambda a, b, w: fn.conv2d(torch.cat([a, b], 1)[:, ::2], w[0][..., :1, :1]),
    lambda a, b, w: fn.conv2d(fn.pad(a, (2, 0, 1, 1), value=0.5), w[0]),
    lambda a, b, w: fn.conv2d(fn.pad(a, (2, 0, 1, 1)), w[0][:, :1], groups=a.shape[1]),
    lambda a, b, w: fn.conv_transpose2d(a, w[0], w[1], padding=1) * b,
    lambda a, b, w: fn.batch_norm(a, w[1], w[2], w[1], w[2]),
    lambda a, b, w: fn.max_pool2d(a, 3, 1, 1),
    lambda a, b, w: fn.avg_pool2d(a, 3, 1, 1, count_include_pad=False),
    lambda a, b, w: fn.avg_pool2d(fn.interpolate(a, scale_factor=2), 3, 2, 1),
    lambda a, b, w: a * b.mean((2, 3), keepdim=True).sigmoid(),
    lambda a, b, w: a[:, :1] - b,
    lambda a, b, w: torch.cat(a.chunk(2, 1)[::-1], 1),
    lambda a, b, w: torch.cat([a[:, :, 1:], b[:, :, :1]], 2),
    lambda a, b, w: torch.maximum(a, b),
    lambda a, b, w: fn.silu(a) / 3,
    lambda a, b, w: -a + b,
    lambda a, b, w: a.relu() * 2,
    lambda a, b, w: a.sin(),
]


class Graph(nn.Module):
    def __init__(self, steps, channels):
        super().__init__()
        filters = torch.randn(channels, channels, 3, 3) / (3 * channels**0.5)
        self.weights = nn.ParameterList([filters, torch.randn(channels), 1 + torch.rand(channels)])
        self.steps = steps

    def forward(self, x):
        values = [x]
        for kind, other in self.steps:
            values.append(_STEPS[kind](values[-1], values[other % len(values)], self.weights))
        return values[-1], values[len(values) // 2]


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.integers(0, len(_STEPS) - 1), st.integers(0, 8)), min_size=6, max_size=9),
    st.tuples(*map(st.sampled_from, ([1, 2], [2, 6, 40], [2, 9], [1, 7, 12]))),
)
def test_a_random_graph_agrees_with_pytorch(device, steps, shape):
    torch.compiler.reset()
    model = Graph([(0, 0), *steps], shape[1])
    compiled = compile_for_array(model, device=device, placement="array")
    agrees(model, torch.randn(shape), compiled=compiled)
