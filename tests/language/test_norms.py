import numpy as np
import pytest

import npu_ops as npu
from npu_ops.hardware.formats import BF16, F16, F32, FLOATS
from npu_ops.limits import MAX_ROW_LENGTH

torch = pytest.importorskip("torch")
from tests.language.oracle import assert_near, normal, wide  # noqa: E402

functional = torch.nn.functional

# From one value to rows that stream through a core, and from one core to several turns of all.
SHAPES = [(1,), (3, 5), (2, 7, 33), (700, 384), (4500, 17), (5, 2100), (6, 7001)]
EACH_TYPE = pytest.mark.parametrize("dtype", FLOATS, ids=str)


def units(dtype, in_f32):
    """A 16-bit result is rounded once."""
    return in_f32 if dtype == F32 else 1.2


@EACH_TYPE
def test_softmax_is_right_in_every_value(device, dtype):
    for shape in SHAPES:
        x = normal(shape, dtype, scale=2)
        floor = 2.0**-14 if dtype == F16 else 0
        # Subtracting the maximum rounds in f32, by up to 16 of the result's units here.
        assert_near(npu.softmax(x, device=device), wide(x).softmax(-1), units(dtype, 24), floor)


@EACH_TYPE
def test_norms_are_right(device, dtype):
    for shape in SHAPES:
        x = normal(shape, dtype, scale=3)
        weight, bias = normal(shape[-1], dtype, 1), normal(shape[-1], F32, 2)
        expected = functional.layer_norm(wide(x), shape[-1:], wide(weight), wide(bias))
        assert_near(npu.layer_norm(x, weight, bias, device=device), expected, units(dtype, 16))
        expected = functional.rms_norm(wide(x), shape[-1:], wide(weight), 2.0**-23)
        got = npu.rms_norm(x, weight, device=device)
        assert_near(got, expected, units(dtype, 10), 2.0**-14)


@pytest.mark.parametrize("length", [384, 9000])
def test_a_large_mean_does_not_cancel_the_variance(device, length):
    x = normal((4, length), F32) + np.float32([[1e6], [-3e4], [0], [0]])
    x[3] = 12345.678
    assert_near(npu.layer_norm(x, device=device), functional.layer_norm(wide(x), (length,)), 16)


@pytest.mark.parametrize(
    "shape", [(1, 96), (13, 576), (701, 384), (3, 41, 2048), (5, 6144)], ids=str
)
def test_norms_of_whole_vectors_of_bfloat16(shape):
    """npu2 has one command for these."""
    x, last = normal(shape, BF16, scale=3) + BF16.type(2), shape[-1:]
    for given in (normal(last, BF16, 1), normal(last, BF16, 2)), (None, normal(last, BF16)), ():
        expected = functional.layer_norm(wide(x), last, *map(wide, given))
        assert_near(npu.layer_norm(x, *given, device="sim:npu2"), expected, 1.1, 0.5)
        expected = functional.rms_norm(wide(x), last, *map(wide, given[:1]), eps=2.0**-23)
        assert_near(npu.rms_norm(x, *given[:1], device="sim:npu2"), expected, 1.1, 2.0**-14)


@pytest.mark.parametrize("length", [96, 384, 4096])
def test_rows_of_bfloat16_that_barely_vary(device, length):
    x = np.repeat(np.array([[1000], [-0.7], [3e15], [255], [254], [-99]], BF16), length, axis=1)
    x.view(np.uint16)[3, 5] += 1
    x.view(np.uint16)[4:, ::2] += 1
    expected = functional.layer_norm(wide(x), (length,), eps=1e-12)
    assert_near(npu.layer_norm(x, eps=1e-12, device=device), expected, 1.2, 2.0**-5)


def test_every_size_of_variance_is_right(device):
    x = normal((110, 8), F32) * np.float32(2) ** np.arange(-50, 60, dtype=F32)[:, None]
    assert_near(npu.rms_norm(x, eps=0, device=device), functional.rms_norm(wide(x), (8,), eps=0), 8)


@pytest.mark.parametrize("length", [5, 128, 9000])
@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_special_values_give_what_pytorch_gives(device, dtype, length):
    x = normal((8, length), dtype)
    x[0, 1], x[1, 2], x[2, 3], x[3, 0], x[4], x[5] = np.nan, -np.nan, np.inf, -np.inf, -np.inf, 0
    x[6] -= 50
    for got, expected in (
        (npu.softmax(x, device=device), wide(x).softmax(-1)),
        (npu.layer_norm(x, eps=0, device=device), functional.layer_norm(wide(x), (length,), eps=0)),
        (
            npu.rms_norm(x, eps=1e-6, device=device),
            functional.rms_norm(wide(x), (length,), eps=1e-6),
        ),
    ):
        assert_near(got, expected, units(dtype, 16))


@pytest.mark.parametrize("length", [5, 128])
def test_weights_and_biases_need_not_be_finite(device, length):
    x, weight, bias = normal((9, length), BF16), *normal((2, length), BF16, 1)
    weight[:4], bias[4] = [np.inf, -np.inf, np.nan, -np.nan], -np.inf
    expected = functional.layer_norm(wide(x), (length,), wide(weight), wide(bias))
    assert_near(npu.layer_norm(x, weight, bias, device=device), expected, 1.2)
    expected = functional.rms_norm(wide(x), (length,), wide(weight), 2.0**-23)
    assert_near(npu.rms_norm(x, weight, device=device), expected, 1.2)


def test_softmax_takes_the_whole_range(device):
    x = np.float32([[3e38, -3e38, 3e38], [-3e38, -3e38, -np.inf], [0, -80, -200]])
    got = npu.softmax(x, device=device)
    assert_near(got, wide(x).softmax(-1), 4, floor=1e-33)
    assert got[0, 1] == got[1, 2] == got[2, 2] == 0


def test_any_axis_layout_and_out(device):
    x = npu.asarray(normal((3, 6, 5, 10), BF16), device=device)
    for view in (
        x,
        x.transpose(2, 0, 1, 3),
        x[:, ::2, :, 1:8],
        x[::-1],
        np.broadcast_to(x[0], x.shape),
    ):
        for axis in (-1, 0, 2):
            assert_near(npu.softmax(view, axis, device=device), wide(view).softmax(axis), 1.2, 0)
    for columns in (slice(2, 8), slice(1, 6)):
        before, part = x.copy(), x[..., columns]
        npu.softmax(normal(part.shape, BF16), out=part, device=device)
        assert_near(part, wide(normal(part.shape, BF16)).softmax(-1), 1.2, 0)
        before[..., columns] = part
        np.testing.assert_array_equal(x, before)
    expected = functional.layer_norm(wide(x), (10,))
    assert npu.layer_norm(x, out=x, device=device) is x
    assert_near(x, expected, 1.2)
    assert npu.softmax(np.zeros((0, 4), F32), device=device).shape == (0, 4)


def test_bad_arguments_are_named():
    x = np.zeros((2, 3), F32)
    with pytest.raises(ValueError, match="softmax: axis is 2"):
        npu.softmax(x, 2)
    with pytest.raises(ValueError, match=r"layer_norm: bias has shape \(2,\); it must be \(3,\)"):
        npu.layer_norm(x, None, x[:, 0])
    with pytest.raises(TypeError, match="rms_norm: x is float64"):
        npu.rms_norm(x.astype(float))
    with pytest.raises(ValueError, match="softmax: the length of the axis"):
        npu.softmax(np.broadcast_to(x[0, 0], MAX_ROW_LENGTH + 1))
