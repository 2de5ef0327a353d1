"""Random small graphs of array steps, views and CPU steps, however they are cut into parts."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

from tests.networks.compiled import agrees, compile_for_array

SHAPE = 4, 4, 4, 4
STEPS = [
    lambda a, b, w: a @ w[0],
    lambda a, b, w: w[0] @ a,
    lambda a, b, w: a @ b,
    lambda a, b, w: fn.linear(a, w[0], w[2]),
    lambda a, b, w: fn.conv2d(a, w[1], w[2]),
    lambda a, b, w: fn.conv2d(a, w[1]).add_(b),
    lambda a, b, w: fn.conv2d(a, w[1][:, :1], groups=4),
    lambda a, b, w: fn.max_pool2d(a, 3, 1, 1),
    lambda a, b, w: a.mean((2, 3), keepdim=True).expand(SHAPE) @ b,
    lambda a, b, w: a.index_add(0, torch.tensor([1, 1]), b[:2]),
    lambda a, b, w: a.transpose(1, 2),
    lambda a, b, w: a.permute(3, 0, 2, 1),
    lambda a, b, w: a.contiguous(),
    lambda a, b, w: a.clone(),
    lambda a, b, w: a.reshape(16, 16).t().reshape(SHAPE),
    lambda a, b, w: a.flatten(2).unsqueeze(0).squeeze(0).reshape(SHAPE),
    lambda a, b, w: a.relu(),
    lambda a, b, w: a + b,
    lambda a, b, w: b - a,
    lambda a, b, w: a * w[2],
    lambda a, b, w: a.sin(),
]


class RandomGraph(nn.Module):
    def __init__(self, rng, count=9):
        super().__init__()
        self.weights = nn.ParameterList(torch.randn(s) / 2 for s in [(4, 4), (4, 4, 1, 1), (4,)])
        self.steps = [
            (rng.randrange(len(STEPS)), rng.choice([n, n, rng.randint(0, n)]), rng.randint(0, n))
            for n in range(count)
        ]
        self.second_output = rng.randrange(1, count)

    def forward(self, x):
        values = [x]
        for kind, first, second in self.steps:
            values.append(STEPS[kind](values[first], values[second], self.weights))
        return values[-1], values[self.second_output]


@pytest.mark.parametrize("seed", range(20))
def test_a_random_graph_agrees_in_its_first_call_and_later(seed):
    model = RandomGraph(random.Random(seed))
    compiled = compile_for_array(model, frozen_weights=bool(seed % 2))
    for _ in range(2):
        agrees(model, torch.randn(SHAPE) / 2, compiled=compiled)
