"""Each ATen operator runs on the array with PyTorch's values, or stays on the CPU and says why."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

from npu_ops.networks.report import reporting
from tests.networks.compiled import agrees, compile_for_array, on_array, reason, with_statistics


def test_pools():
    def pools(x):
        return (
            fn.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            *fn.max_pool2d(x, (2, 3), dilation=2, return_indices=True),
            fn.max_pool2d(x[0], 2),
            fn.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            fn.avg_pool1d(x[0], 3),
            fn.adaptive_avg_pool2d(x, (4, 3)),
            fn.adaptive_avg_pool2d(x, 1),
            *fn.adaptive_max_pool2d(x, 2, return_indices=True),
            x.mean((-1, -2)),
            x.amax((2, 3), keepdim=True),
        )

    for order in (torch.contiguous_format, torch.channels_last):
        report = agrees(pools, torch.randn(2, 3, 8, 12).to(memory_format=order))
        assert len(on_array(report)) == 10


def test_products():
    def products(a, b, c):
        return (
            a @ b,
            a[0] @ b[0],
            a @ b[0],
            a[0] @ b[0, :, 0],
            a[0, 0] @ b[0, :, 0],
            torch.addmm(c, a[0], b[0], beta=0.5, alpha=-2),
            torch.baddbmm(c * torch.nan, a, b, beta=0),
            torch.einsum("bij,bkj->bik", a, a),
        )

    report = agrees(products, torch.randn(2, 5, 7), torch.randn(2, 7, 3), torch.randn(3))
    assert sum(each.on_array and not each.fused_into for each in report.placements) == 8


def test_convolutions():
    def convolutions(x, weight, row):
        return (
            fn.conv2d(x, weight, None, (2, 1), (1, 2), (1, 2)),
            fn.conv2d(x[0], weight, padding="same"),
            fn.conv1d(x[:, :, 0], weight[:, :, 0], row[:, 0], 2, 1) * row,
        )

    report = agrees(
        convolutions, torch.randn(2, 3, 9, 8), torch.randn(5, 3, 3, 3), torch.randn(5, 1)
    )
    assert on_array(report) == ["convolution"] * 3 + ["mul"]


def test_scatters():
    def scatters(x, rows, columns):
        tail = x.clone()
        tail[:, :, columns] = 7
        return (
            x.index_put((rows, columns), x[0, :3], accumulate=True),
            x.index_put((rows[1:, None], -1 - columns), x[0, 0]),
            x.index_add(1, rows, x[:, :3]),
            x.index_copy(-1, columns, x[..., :3]),
            tail,
        )

    report = agrees(
        scatters, torch.randn(4, 5, 6), torch.tensor([1, 1, 3]), torch.tensor([0, 4, 2])
    )
    assert sorted(on_array(report)) == ["index_add", "index_copy", *["index_put"] * 3]


@pytest.mark.parametrize("index", [-1, 4])
def test_a_bad_index_raises_pytorchs_own_error(index):
    compiled = compile_for_array(lambda x, index: x.index_add(0, index, x[:1]))
    with pytest.raises((IndexError, RuntimeError), match=r"out of (range|bounds)"):
        compiled(torch.ones(4, 2), torch.tensor([index]))


CHEAP_STEPS = [
    lambda y, r: y.relu(),
    lambda y, r: fn.relu6(y * 4),
    lambda y, r: fn.leaky_relu(y, 0.2),
    lambda y, r: fn.hardswish(y),
    lambda y, r: y.clamp(max=0.5).abs(),
    lambda y, r: y.clamp_min(-0.5).square(),
    lambda y, r: r - y,
    lambda y, r: (y.relu() - r[0]).clamp_max(1),
    lambda y, r: torch.maximum(y, r),
    lambda y, r: torch.minimum(r[:, :1], y),
    lambda y, r: (y + r[0]).relu() + r,
    lambda y, r: y + 2,
]


def test_cheap_steps_fuse():
    def steps(a, b, r):
        return tuple(step(a @ b, r) for step in CHEAP_STEPS)

    a = torch.randn(6, 5)
    a[0, 0] = torch.nan
    report = agrees(steps, a, torch.randn(5, 4), torch.randn(6, 4))
    assert {each.operator for each in report.placements if not each.on_array} <= {"select", "slice"}


@pytest.mark.parametrize("kind", [nn.GELU, nn.Sigmoid, nn.Tanh, nn.ELU, nn.Softplus, nn.PReLU])
def test_an_activation_fuses_across_the_reshape_of_a_batch(kind):
    report = agrees(nn.Sequential(nn.Linear(5, 6), kind()), torch.randn(2, 3, 5))
    assert len(on_array(report)) == 3


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: (nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5, eps=0.5)), (2, 3, 6, 6)),
        (lambda: (nn.Conv1d(3, 5, 3, bias=False), nn.BatchNorm1d(5, affine=False)), (2, 3, 6)),
        (lambda: (nn.Linear(4, 5), nn.BatchNorm1d(5)), (3, 4)),
    ],
    ids=["conv2d", "conv1d", "linear"],
)
def test_batch_norm_fuses(make, shape):
    report = agrees(with_statistics(nn.Sequential(*make(), nn.ReLU())), torch.randn(shape))
    assert len(on_array(report)) == 3


def test_batch_norm_over_another_axis_is_not_fused():
    model = with_statistics(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))
    assert on_array(agrees(model, torch.randn(4, 4, 4))) == ["addmm", "view", "batch_norm"]


def test_a_batch_norm_whose_scale_would_overflow_is_not_fused():
    model = nn.Sequential(nn.Conv2d(1, 1, 1, bias=False), nn.BatchNorm2d(1)).eval()
    model[1].weight.data.fill_(1e37)
    model[1].running_var.fill_(0)
    report = agrees(model, torch.full((1, 1, 2, 2), 1e-30))
    assert on_array(report) == ["convolution"]
    assert "not be finite" in report.placements[-1].reason


@torch.no_grad()
def test_batch_norm_is_not_rounded_into_the_weights():
    model = nn.Sequential(nn.Conv2d(2, 1, 1, bias=False), nn.BatchNorm2d(1)).eval().bfloat16()
    model[0].weight.fill_(1)
    model[1].running_mean.fill_(200)
    model[1].running_var.fill_(0.01)
    x = torch.full((1, 2, 1, 1), 100).bfloat16()
    assert on_array(agrees(model, x, tolerance=1e-3)) == ["convolution", "batch_norm"]
    assert compile_for_array(model)(x).item() == 0


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("gamma", "offset"), [(1e-4, 0), (1, 0), (1, 300)])
@pytest.mark.parametrize("is_linear", [True, False])
def test_batch_norm_is_as_accurate_as_in_eager_mode(dtype, gamma, offset, is_linear):
    layers = (nn.Linear(1024, 32), nn.BatchNorm1d(32, momentum=1))
    x = torch.randn(64, 1024) * 60 + offset
    if not is_linear:
        layers = (nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32, momentum=1))
        x = x.view(4, 16, 32, 32)
    model = nn.Sequential(*layers)
    model[1].weight.fill_(gamma)
    model(x)
    model, x = model.eval().to(dtype), x.to(dtype)
    truth = copy.deepcopy(model).double()(x.double())
    with reporting(timed=False) as report:
        ours = (compile_for_array(model)(x) - truth).norm()
    assert "batch_norm" in on_array(report)
    assert ours <= 1.5 * (model(x) - truth).norm()


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (fn.conv2d, [(1, 0, 3, 3), (2, 0, 2, 2)]),
        (fn.conv1d, [(1, 0, 3), (2, 0, 2)]),
        (fn.conv2d, [(0, 2, 3, 3), (2, 2, 2, 2)]),
        (lambda a, b: (a @ b + 1).relu(), [(2, 0), (0, 3)]),
        (torch.bmm, [(0, 2, 2), (0, 2, 3)]),
        (lambda x: x.mean((2, 3)), [(1, 2, 0, 3)]),
        (lambda x: x.amax((2, 3)), [(1, 0, 2, 3)]),
        (lambda x: fn.adaptive_avg_pool2d(x, (0, 1)), [(1, 2, 2, 3)]),
    ],
)
def test_an_empty_axis_gives_eagers_result(function, shapes):
    inputs = [*map(torch.randn, shapes)]
    result = compile_for_array(function)(*inputs)
    torch.testing.assert_close(result, function(*inputs), equal_nan=True)


ROWS = torch.tensor([0, 0, 1])
LEFT_ON_THE_CPU = [
    ("convolution", "transposed", lambda x: fn.conv_transpose2d(x, x)),
    ("convolution", "3-D", lambda x: fn.conv3d(x[None], x[None])),
    ("avg_pool2d", "divisor", lambda x: fn.avg_pool2d(x, 2, divisor_override=3)),
    ("_adaptive_avg_pool2d", "differ in size", lambda x: fn.adaptive_avg_pool2d(x, 3)),
    ("mean", "other axes", lambda x: x.mean((1, 2))),
    ("mm", "float64", lambda x: x[0, 0].double() @ x[0, 0].double()),
    ("mm", "int8", lambda x: (x[0, 0] * 20).char() @ (x[0, 0] * 20).char()),
    ("index_put", "mask", lambda x: x.index_put((x[:, 0, 0, 0] > 0,), x[0])),
    ("index_add", "alpha", lambda x: x.index_add(0, ROWS, x[:3], alpha=2)),
    ("index_add", "bfloat16", lambda x: x.bfloat16().index_add(0, ROWS, x[:3].bfloat16())),
    ("_softmax", "last axis", lambda x: (x[0] @ x[1]).softmax(0)),
    ("softplus", "beta", lambda x: fn.softplus(x[0] @ x[1], beta=2)),
    ("add", "alpha", lambda x: torch.add(x[0] @ x[1], x[2], alpha=2)),
    ("add", "float64", lambda x: x[0, 0] @ x[1, 0] + x[2, 0].double()),
    ("relu", "too little work", lambda x: x.relu()[0, 0] @ x[1, 0]),
]


@pytest.mark.parametrize(
    ("operator", "why", "function"),
    LEFT_ON_THE_CPU,
    ids=[f"{operator}, {why}" for operator, why, _ in LEFT_ON_THE_CPU],
)
def test_what_the_array_cannot_do_exactly_stays_on_the_cpu(operator, why, function):
    assert why in reason(agrees(function, torch.randn(4, 4, 4, 4)), operator)
