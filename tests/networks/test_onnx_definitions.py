"""Single nodes against ONNX's definitions, where its node tests fall short."""

import numpy as np
import pytest
import torch
from onnx import helper
from torch.nn import functional as fn

import npu_ops as npu
from npu_ops.networks.report import reporting
from npu_ops.onnx import Backend


def run(operator, opset, *inputs, outputs=1, **attributes):
    names = [f"input{number}" for number in range(len(inputs))]
    node = helper.make_node(operator, names, [f"y{n}" for n in range(outputs)], **attributes)
    return Backend.run_node(node, [*map(np.asarray, inputs)], opset_version=opset)


def random(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape))) + 0.5


# Equal sizes let an operand broadcast along the wrong axis.
X, VECTOR, PLANES, WEIGHT = random(2, 4, 4, 4) - 1, random(4), random(4, 4, 4), random(4, 2, 3, 3)
DEFINED = [
    ("PRelu", 7, [X, VECTOR], {}, torch.where(X > 0, X, X * VECTOR)),
    ("Softmax", 12, [X], {}, X.flatten(1).softmax(1).view_as(X)),
    ("Softmax", 13, [X], {}, X.softmax(-1)),
    ("LogSoftmax", 11, [X], {"axis": 0}, X.flatten().log_softmax(0).view_as(X)),
    ("Unsqueeze", 11, [X], {"axes": [3, 1]}, X[:, None, :, None]),
    ("Squeeze", 11, [X[:1, :, :1]], {"axes": [2, 0]}, X[0, :, 0]),
    ("Squeeze", 11, [X[:1, :, :1]], {}, X[0, :, 0]),
    ("BatchNormalization", 7, [X, *[VECTOR] * 4], {"spatial": 1}, fn.batch_norm(X, *[VECTOR] * 4)),
    (
        *("BatchNormalization", 8, [X, *[PLANES] * 4], {"spatial": 0, "epsilon": 1.0}),
        (X - PLANES) / (PLANES + 1).sqrt() * PLANES + PLANES,
    ),
    (
        *("ConvTranspose", 22, [X, WEIGHT, VECTOR], {"group": 2, "strides": [2, 1]}),
        fn.conv_transpose2d(X, WEIGHT, VECTOR, (2, 1), groups=2),
    ),
    (
        *("ConvTranspose", 22, [X, WEIGHT[:, :1], VECTOR], {"group": 4, "pads": [1] * 4}),
        fn.conv_transpose2d(X, WEIGHT[:, :1], VECTOR, padding=1, groups=4),
    ),
]


@pytest.mark.parametrize(("operator", "opset", "inputs", "attributes", "expected"), DEFINED)
def test_operators_mean_what_their_opset_defines(operator, opset, inputs, attributes, expected):
    (result,) = run(operator, opset, *inputs, **attributes)
    np.testing.assert_allclose(result, expected.numpy(), 1e-4, 1e-5, strict=True)


FILTERS, ONE = random(3, 4, 2, 2), [[1]]
REFUSED = [
    ("Conv", 22, [X, FILTERS], {"pads": [1, 1]}, "pads"),
    ("Conv", 22, [X, FILTERS], {"auto_pad": "same"}, "Unknown AutoPadType"),
    ("Conv", 22, [X, FILTERS], {"kernel_shape": [1, 4]}, "kernel_shape"),
    ("MaxPool", 22, [X], {"kernel_shape": [2, 2], "pads": [1, 0]}, "pads"),
    ("GlobalMaxPool", 22, [PLANES[0]], {}, "dimension"),
    ("AveragePool", 22, [X.double()], {"kernel_shape": [2, 2]}, "implementation"),
    ("ScatterND", 18, [VECTOR, [[4]], VECTOR[:1]], {}, "invalid indice"),
    ("ScatterND", 18, [VECTOR, ONE, VECTOR], {}, "updates"),
    ("ScatterND", 18, [VECTOR, ONE, VECTOR[:1]], {"reduction": "sum"}, "'sum', which is not"),
    ("Add", 6, [X, VECTOR], {"broadcast": 1, "axis": 1}, "implementation"),
]


@pytest.mark.parametrize(("operator", "opset", "inputs", "attributes", "why"), REFUSED)
def test_a_node_without_a_right_result_is_refused(operator, opset, inputs, attributes, why):
    with pytest.raises(ValueError, match=f"onnx: {operator} 'y0' .*{why}"):
        run(operator, opset, *inputs, **attributes)


def test_a_window_of_padding_has_no_index_in_any_plane():
    x = np.float32([[[1, 2], [4, 3]]])
    _, indices = run("MaxPool", 22, x, outputs=2, kernel_shape=[2], strides=[2], pads=[2, 0])
    assert indices.tolist() == [[[-1, 1], [-1, 2]]]


def scattered_mean(data, rows, updates):
    with reporting(timed=False) as report:
        (result,) = run("ScatterND", 29, data, rows[:, None], updates, reduction="mean")
    return result, report.placements[0]


@pytest.mark.parametrize("dtype", [np.int64, np.int16, np.float32])
def test_the_array_divides_a_mean(dtype):
    rng, counts = np.random.default_rng(0), np.arange(1, 16)
    rows = rng.permutation(np.repeat(np.arange(15), counts - 1))
    data, updates = (rng.integers(-30_000, 30_000, (n, 50)) for n in (15, len(rows)))
    sums = data.copy()
    np.add.at(sums, rows, updates)
    with npu.profile(timed=False) as counted:
        result, placement = scattered_mean(data.astype(dtype), rows, updates.astype(dtype))
    assert placement.on_array
    assert counted.needed_write_bytes > data.size * 4, "the array writes sums, and then quotients"
    divide = np.divide if dtype is np.float32 else np.floor_divide
    np.testing.assert_allclose(
        result, divide(sums, counts[:, None]).astype(dtype), 2e-7, strict=True
    )


@pytest.mark.parametrize("large", [np.int64(2**24 + 1), np.int64(-(2**62)), np.float32(3e38)])
def test_a_mean_too_large_for_the_array_is_refused(large):
    with pytest.raises(ValueError, match=r"ScatterND 'y0' cannot run.*too large for float32"):
        scattered_mean(np.full(1, large), np.zeros(3, int), np.full(3, large))
