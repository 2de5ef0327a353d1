"""Quantised products, against NumPy's integers and ONNX Runtime."""

import numpy as np
import onnxruntime as ort
import pytest
import torch
from onnx import helper, numpy_helper

import npu_ops as npu
from npu_ops import Quantised, post
from tests.gemm.oracle import ACTIVATIONS
from tests.gemm.test_post_ops import PARAMETERS, activation

DEVICES = ["sim:npu1", "sim:npu2"]
TYPES = [np.int8, np.uint8]


def drawn(rng, dtype, shape=()):
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max + 1, shape), dtype)


def centred(values, zero_point):
    return values.astype(np.int64) - zero_point


def convolved(x, weight, *geometry):
    wide = (torch.from_numpy(each.astype(np.float64)) for each in (x, weight))
    return torch.nn.functional.conv2d(*wide, None, *geometry).numpy().astype(np.int64)


def rounded(real, scale, zero_point):
    limits = np.iinfo(zero_point.dtype)
    levels = np.rint(real / np.float64(np.float32(scale))) + int(zero_point)
    return levels.clip(limits.min, limits.max).astype(zero_point.dtype)


def in_onnx_runtime(operator, *inputs, **attributes):
    names = [f"input{n}" for n in range(len(inputs))]
    constants = [*map(numpy_helper.from_array, map(np.asarray, inputs), names)]
    node = helper.make_node(operator, names, ["y"], **attributes)
    graph = helper.make_graph(
        [node], "g", [], [helper.make_empty_tensor_value_info("y")], constants
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return ort.InferenceSession(model.SerializeToString()).run(None, {})[0]


def assert_nearly_all_equal(result, expected):
    assert result.dtype == expected.dtype
    differences = np.abs(centred(result, expected))
    assert differences.max() <= 1
    assert differences.mean() <= 0.001
    assert np.unique(expected).size > 20


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(12))
def test_integer_matrix_products_are_exact(device, seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.integers(1, 150, 3)
    a_shape, b_shape = [
        *[((m, k), (k, n))] * 3,
        *[((3, m, k), (3, k, n)), ((k,), (2, k, n)), ((2, m, k), (k,))],
    ][seed % 6]
    a, b = drawn(rng, TYPES[seed % 2], a_shape), drawn(rng, TYPES[seed // 3 % 2], b_shape)
    a, b = (np.asfortranarray(each) if rng.random() < 0.4 else each for each in (a, b))
    za, zb = drawn(rng, a.dtype), drawn(rng, b.dtype, (n,) if b.ndim > 1 and seed % 4 else ())
    bias = rng.integers(-(10**6), 10**6, (n,) if b.ndim > 1 else (), np.int32)
    expected = centred(a, za) @ centred(b, zb) + bias
    for weight in (Quantised(b, None, zb), npu.pack(Quantised(b, None, zb), device=device)):
        result = npu.gemm(Quantised(a, None, za), weight, bias, device=device)
        assert result.dtype == np.int32
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("variant", ["direct", "blocked", "split-k"])
@pytest.mark.parametrize("place", [np.asarray, npu.asarray])
def test_each_variant_takes_uint8(variant, place):
    rng = np.random.default_rng(0)
    a, b = drawn(rng, np.uint8, (44, 1100)), drawn(rng, np.uint8, (1100, 136))
    result = npu.gemm(place(a), place(b), variant=variant)
    np.testing.assert_array_equal(result, centred(a, 0) @ centred(b, 0))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(8))
def test_integer_convolutions_are_exact_and_pad_with_the_zero_point(device, seed):
    rng = np.random.default_rng(seed)
    channels, filters = [3, 16, 45, 64][seed % 4], int(rng.integers(1, 70))
    x = drawn(rng, TYPES[seed % 2], (2, channels, *rng.integers(9, 20, 2)))
    weight = drawn(rng, TYPES[seed // 4], (filters, channels, *rng.integers(1, 5, 2)))
    zx, zw = drawn(rng, x.dtype), drawn(rng, weight.dtype, filters) * bool(seed % 3)
    geometry = [tuple(map(int, rng.integers(1, 3, 2))) for _ in range(3)]
    expected = convolved(centred(x, zx), centred(weight, zw[:, None, None, None]), *geometry)
    given = Quantised(weight, None, zw)
    for each in (given, npu.pack_conv2d(given, device=device)):
        result = npu.conv2d(Quantised(x, None, zx), each, None, *geometry, device=device)
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("per_channel", [False, True])
def test_requantised_results_are_onnx_runtimes(device, dtype, per_channel):
    rng = np.random.default_rng(1)
    x, sx, zx = drawn(rng, dtype, (1, 32, 20, 20)), np.float32(0.021), drawn(rng, dtype)
    # On some processors ONNX Runtime saturates pairs of products, unless weights have 7 bits.
    weight, bias = drawn(rng, np.int8, (48, 32, 3, 3)) // 2, drawn(rng, np.int16, 48).astype("i4")
    sw = np.asarray(rng.uniform(0.001, 0.004, 48 if per_channel else ()), np.float32)
    zw, sy, zy = np.zeros(sw.shape, np.int8), np.float32(0.05), drawn(rng, dtype)
    factors = Quantised(x, sx, zx), Quantised(weight, sw, zw)
    assert_nearly_all_equal(
        npu.conv2d(*factors, bias, padding=1, post_ops=post.quantise(sy, zy), device=device),
        in_onnx_runtime("QLinearConv", x, sx, zx, weight, sw, zw, sy, zy, bias, pads=[1] * 4),
    )
    a, b = drawn(rng, dtype, (200, 288)), weight.reshape(48, -1).T
    factors = Quantised(a, sx, zx), npu.pack(Quantised(b, sw, zw), device=device)
    assert_nearly_all_equal(
        npu.gemm(*factors, post_ops=post.quantise(sy, zy), device=device),
        in_onnx_runtime("QLinearMatMul", a, sx, zx, b, sw, zw, sy, zy),
    )


@pytest.mark.parametrize("zero_point", [np.uint8(7), np.int8(-3), np.uint8(128)])
def test_ties_go_to_even_before_the_zero_point_is_added(zero_point):
    a, b = np.arange(-128, 128, dtype=np.int8)[:, None], np.array([[1, 2, 3, 127]], np.int8)
    result = npu.gemm(
        Quantised(a, 0.5), Quantised(b, 0.25), post_ops=post.quantise(0.5, zero_point)
    )
    np.testing.assert_array_equal(result, rounded(centred(a, 0) @ b / 8, 0.5, zero_point))


_MIDDLE, _LAST = (0.11, np.uint8(120)), (0.07, np.int8(-9))


def _requantised(real):
    return centred(rounded(real, *_MIDDLE), _MIDDLE[1]) * np.float64(np.float32(_MIDDLE[0]))


# From the residual to post-ops, and from the real sums and residual to the real result.
CHAINS = {
    "relu": (lambda r: [post.relu()], lambda x, r: x.clip(0)),
    "clips": (lambda r: [post.clip(-2, 3), post.bounded_relu(6)], lambda x, r: x.clip(0, 3)),
    "residual": (lambda r: [post.add(r), post.relu()], lambda x, r: (x + r).clip(0)),
    "onnx residual": (
        lambda r: [post.quantise(*_MIDDLE), post.add(r)],
        lambda x, r: _requantised(x) + r,
    ),
    "relu first": (lambda r: [post.relu(), post.add(r)], lambda x, r: x.clip(0) + r),
    "sub": (lambda r: [post.sub(r, position=1)], lambda x, r: r - x),
    "silu": (lambda r: [post.silu()], lambda x, r: x / (1 + np.exp(-x))),
    "onnx difference": (
        lambda r: [post.quantise(*_MIDDLE), post.sub(r, position=1), post.clip(-5, 4)],
        lambda x, r: (r - _requantised(x)).clip(-5, 4),
    ),
    "gate": (
        lambda r: [post.quantise(*_MIDDLE), post.tanh(), post.mul(r)],
        lambda x, r: np.tanh(_requantised(x)) * r,
    ),
}


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("dtype", TYPES)
def test_post_ops_see_real_values(name, dtype):
    rng, (steps, formula) = np.random.default_rng(2), CHAINS[name]
    a, b = drawn(rng, np.uint8, (150, 64)), drawn(rng, np.int8, (64, 72))
    sb, bias = rng.uniform(0.001, 0.004, 72).astype("f"), rng.integers(-999, 999, 72, np.int32)
    residual, zr = drawn(rng, dtype, (150, 72)), drawn(rng, dtype)
    real = (centred(a, 131) @ b + bias) * (sb.astype(float) / 32)
    real = formula(real, centred(residual, zr) * float(np.float32(0.03)))
    arguments = Quantised(a, 1 / 32, 131), Quantised(b, sb), bias
    chain = steps(Quantised(residual, 0.03, zr))
    result = npu.gemm(*arguments, post_ops=[*chain, post.quantise(*_LAST)])
    assert_nearly_all_equal(result, rounded(real, *_LAST))
    floats = npu.gemm(*arguments, post_ops=chain)
    assert floats.dtype == np.float32
    assert np.isclose(floats, real, rtol=1e-5, atol=1e-5).mean() > 0.999


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_of_codes_is_right_for_each(device, name):
    codes, scale = np.arange(-128, 128, dtype=np.int8)[:, None], np.float32(0.043)
    one, last = np.ones((1, 19), np.int8), (0.037, np.uint8(70))
    steps = [post.quantise(scale, np.int8(-3)), activation(name), post.quantise(*last)]
    result = npu.gemm(Quantised(codes, scale, -3), one, post_ops=steps, device=device)
    with np.errstate(invalid="ignore"):
        real = ACTIVATIONS[name](centred(codes, -3) * float(scale), *PARAMETERS.get(name, ()))
    expected = in_onnx_runtime("QuantizeLinear", real.astype("f"), np.float32(last[0]), last[1])
    np.testing.assert_array_equal(result, expected.repeat(19, axis=1), strict=True)


@pytest.mark.parametrize("zero_point", [np.uint8(9), np.int8(9)])
def test_the_root_of_a_negative_sum_is_quantised_as_in_onnx_runtime(zero_point):
    a, one = np.arange(-40, 60, dtype=np.int8)[:, None], np.ones((1, 1), np.int8)
    result = npu.gemm(a, one, post_ops=[post.sqrt(), post.quantise(0.07, zero_point)])
    roots = in_onnx_runtime("Sqrt", a.astype("f"))
    expected = in_onnx_runtime("QuantizeLinear", roots, np.float32(0.07), zero_point)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("variant", ["direct", "blocked"])
def test_two_residuals_and_a_table_follow_tiles_of_every_size(device, variant):
    rng, middle = np.random.default_rng(7), post.quantise(*_MIDDLE)
    a, b = drawn(rng, np.uint8, (1301, 40)), drawn(rng, np.int8, (40, 523))
    sb, bias = rng.uniform(0.001, 0.004, 523).astype("f"), rng.integers(-999, 999, 523, np.int32)
    first, second = (drawn(rng, dtype, (1301, 523)) for dtype in TYPES)
    steps = [middle, post.add(Quantised(first, 1 / 32)), middle, post.abs(), middle]
    steps += [post.sub(Quantised(second, 1 / 64, 7)), post.quantise(*_LAST)]
    arguments = Quantised(a, 1 / 32, 131), Quantised(b, sb), bias
    result = npu.gemm(*arguments, post_ops=steps, variant=variant, device=device)
    real = _requantised((centred(a, 131) @ b + bias) * (sb.astype(float) / 32))
    real = _requantised(abs(_requantised(real + first / 32))) - centred(second, 7) / 64
    assert (result == rounded(real, *_LAST)).mean() > 0.999


def test_channels_with_far_apart_scales_keep_their_precision():
    rng = np.random.default_rng(3)
    a, b = drawn(rng, np.int8, (300, 1)), np.array([[1, 0, 100, 1]], np.int8)
    sb, bias = np.array([0.9137, 3.3e-8, 1e-2, 1e9], "f"), np.array([0, 2**31 - 1, 0, 0], np.int32)
    result = npu.gemm(a, Quantised(b, sb), bias, post_ops=post.quantise(1, np.int8(0)))
    real = (centred(a, 0) @ b + bias) * sb.astype(float)
    assert_nearly_all_equal(result, rounded(real, 1, np.int8(0)))


def test_a_bias_at_the_limit_of_int32_does_not_wrap():
    rng = np.random.default_rng(3)
    a, b = drawn(rng, np.uint8, (500, 2000)), drawn(rng, np.int8, (2000, 4))
    sb, bias = np.array([3e-8, 4e-8, 1e-4, 1e-6], "f"), np.int32([2**31 - 1, -(2**31), 77, 10**8])
    real = (centred(a, 9) @ b + bias) * sb.astype(float)
    arguments = Quantised(a, 1, 9), npu.pack(Quantised(b, sb)), bias
    np.testing.assert_allclose(npu.gemm(*arguments), real, rtol=3e-7)
    result = npu.gemm(*arguments, post_ops=post.quantise(1, np.int8(0)))
    assert_nearly_all_equal(result, rounded(real, 1, np.int8(0)))


def test_a_compiled_function_follows_its_zero_point_and_weight():
    @npu.compile
    def layer(a, zero_point, b):
        return npu.gemm(Quantised(a, None, zero_point), Quantised(b, None, 3))

    rng = np.random.default_rng(4)
    for _ in range(3):
        a, za, b = (drawn(rng, np.uint8, shape) for shape in ((9, 40), (), (40, 24)))
        np.testing.assert_array_equal(layer(a, za, b), centred(a, za) @ centred(b, 3))


def test_a_packed_layer_copies_nothing_in_later_calls():
    rng = np.random.default_rng(5)
    a = Quantised(npu.asarray(drawn(rng, np.uint8, (64, 64))), 0.1, 9)
    weight = npu.pack(Quantised(drawn(rng, np.int8, (64, 32)), rng.uniform(0.001, 0.002, 32)))
    arguments = a, weight, np.arange(32, dtype=np.int32)
    npu.gemm(*arguments, post_ops=post.quantise(0.1, np.uint8(3)))
    with npu.profile(timed=False) as counts:
        npu.gemm(*arguments, post_ops=post.quantise(0.1, np.uint8(3)))
    assert (counts.copied_bytes, counts.host_bytes, counts.dispatches) == (0, 0, 1)


_A, _B = np.ones((2, 8), np.uint8), np.ones((8, 4), np.int8)
_LONG = np.full((1, 70_000), 255, np.uint8)


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        *((Quantised(_A, s), _B, {}, "scale of a is") for s in (0, -1, np.inf, np.nan, 1e-50)),
        (_A, Quantised(_B, [1, 1, 0, 1]), {}, "scale of b is 0"),
        (_A, Quantised(_B, np.ones(8)), {}, "one for each of the 4 output channels"),
        (Quantised(_A, np.ones(2)), _B, {}, "must be one value"),
        (Quantised(_A, 1, -1), _B, {}, "zero point of a is -1, and uint8 runs from 0 to 255"),
        (_A, Quantised(_B, 1, 128), {}, "zero point of b is 128"),
        (Quantised(_A, 1, 0.5), _B, {}, "must be integers"),
        (Quantised(_A.astype("f"), 1), _B, {}, "not one of int8"),
        (Quantised(_A, 1), _B.astype("f"), {}, "a is uint8 and b is float32"),
        (_A, Quantised(_B, 1, 1), {"post_ops": post.add(Quantised(_A[:, :4], 0))}, "scale of the"),
        (_A, _B, {"post_ops": post.relu(), "out_dtype": "int32"}, "exact sum"),
        (_A, _B, {"c": np.full(4, 2**31 - 100, np.int32)}, "must fit int32"),
        (_LONG, np.full((70_000, 4), 127, np.int8), {}, "must fit int32"),
        (_A.astype("f"), _B.astype("f"), {"post_ops": post.quantise(1, np.int8(0))}, "only"),
    ],
)
def test_refusals_come_before_any_run(a, b, options, message):
    with npu.profile(timed=False) as counts, pytest.raises((ValueError, TypeError), match=message):
        npu.gemm(a, b, **options)
    assert not counts.dispatches


def test_quantise_needs_a_typed_zero_point():
    with pytest.raises(TypeError, match=r"np\.int8 or an np\.uint8"):
        post.quantise(1, 0)
