"""ggml's and Arm Compute Library's own test configurations, and faults that libraries shipped."""

import itertools

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.hardware.formats import dtype_named
from tests.peer_cases import peer_cases
from tests.pool.oracle import check, random_image

INF, NAN = np.inf, np.nan


def peer_input(case, dtype):
    shape = case["shape"]
    if case["group"] == "ramp":
        return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)
    x = random_image(shape, dtype)
    if case["group"] == "special" and case["op"] == "max":
        for offset, value in enumerate([NAN, -0.0, 0.0, -INF]):
            x.reshape(-1)[offset :: 23 + offset] = value
    return x


@pytest.mark.parametrize("case", peer_cases("ggml_pool2d") + peer_cases("acl_pooling"))
def test_peer_case(case, device):
    options = {"ceil_mode": case["ceil_mode"], "out_dtype": case["out_dtype"], "device": device}
    if case["op"] == "max":
        options["return_indices"] = bool(case["indices"])
    else:
        options["count_include_pad"] = case["count_include_pad"]
    window = case["kernel"], case["stride"], case["pads"]
    for layout, dtype in itertools.product(case["layouts"], case["dtypes"]):
        x = peer_input(case, dtype_named(dtype))
        _, values = check(case["op"], x, *window, layout=layout, **options)
        assert list(values.shape[2:]) == case["out_hw"]


def plane(rows, dtype=np.float32):
    return np.array([rows], dtype)


def test_ceil_mode_drops_a_window_that_starts_outside(device):
    x = plane(np.arange(42).reshape(6, 7))
    result = npu.max_pool2d(x, 1, 2, ceil_mode=True, device=device)
    assert result[0].tolist() == [[0, 2, 4, 6], [14, 16, 18, 20], [28, 30, 32, 34]]


def test_nan_beats_the_starting_value(device):
    assert np.isnan(npu.max_pool2d(plane(np.full((3, 3), NAN)), 3, device=device)).all()


def test_a_window_of_minus_infinity_has_a_winner(device):
    x = plane(np.full((2, 2), -INF))
    values, indices = npu.max_pool2d(x, 2, return_indices=True, device=device)
    assert (values.item(), indices.item()) == (-INF, 0)


def test_a_narrow_sum_does_not_stall(device):
    assert npu.global_avg_pool2d(np.ones((1, 64, 64), np.float16), device=device).item() == 1


def test_integers_are_summed_before_they_are_divided(device):
    assert npu.avg_pool2d(plane([[5, 5], [5, 5]], np.int8), 2, device=device).item() == 5


def test_each_axis_keeps_its_own_settings(device):
    result = npu.max_pool2d(plane([[1, 2], [3, 4]]), 1, 2, (1, 0), device=device)
    assert result[0].tolist() == [[-INF], [3]]


def test_ggml_ramp(device):
    x = np.arange(1, 201, dtype=np.float32).reshape(1, 2, 10, 10)
    assert npu.avg_pool2d(x, (4, 3), device=device)[0, 0, 0].tolist() == [17, 20, 23]
    assert npu.max_pool2d(x, (4, 3), device=device)[0, 0, 0].tolist() == [33, 36, 39]


def test_rms_is_acls_l2_and_l2_is_pytorchs(device):
    x = plane([[1, 2], [3, 4]])
    assert npu.rms_pool2d(x, 2, device=device).item() == np.sqrt(np.float32(7.5))
    assert npu.l2_pool2d(x, 2, device=device).item() == np.sqrt(np.float32(30))
