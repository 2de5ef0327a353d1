"""alpha, the bias, the activations and the element-wise step."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops import post
from tests.gemm.oracle import (
    ACTIVATIONS,
    BF16,
    ELEMENT_WISE,
    FLOATS,
    assert_within,
    sample,
    wide,
)
from tests.peer_cases import peer_cases

PARAMETERS = {
    "linear": (-0.75, 0.0),
    "bounded_relu": (6.0,),
    "clip": (-2.0, 0.5),
    "leaky_relu": (0.1875,),
    "elu": (1.75,),
    "tanh": (1.5, 0.625),
}
SMOOTH = ["soft_relu", "elu", "logistic", "tanh", "sqrt", "silu", "gelu", "gelu_tanh"]
SPECIALS = [0, 1, -1, 3, -3, 1e-37, 3.4e38, -3.4e38, np.inf, -np.inf, np.nan]
SMALLEST_NORMAL = float(np.finfo(np.float32).smallest_normal)


def whole_range():
    """Every binade of f32, and closely where the activations bend."""
    random = np.random.default_rng(0)
    signs = random.choice([-1, 1], 30_000)
    spread = signs * 2.0 ** np.append(
        random.uniform(-126, 128, 10_000), random.uniform(-12, 7, 20_000)
    )
    return np.concatenate([SPECIALS, spread, np.linspace(-110, 110, 9_989)]).astype(np.float32)


def activation(name):
    if name == "gelu_tanh":
        return post.gelu(approximate="tanh")
    return getattr(post, name)(*PARAMETERS.get(name, ()))


def applied(device, x, post_ops):
    """The values enter as the bias of a product that is zero."""
    a, b = np.zeros((len(x), 1), np.float32), np.zeros((1, x.shape[1]), np.float32)
    return npu.gemm(a, b, x, post_ops=post_ops, device=device)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_over_the_whole_range(device, name):
    x, parameters = whole_range().reshape(-1, 200), PARAMETERS.get(name, ())
    got = applied(device, x, [activation(name)])
    with np.errstate(all="ignore"):
        expected = ACTIVATIONS[name](wide(x), *parameters)
    # An intermediate that is subnormal counts as zero.
    flushed = np.where(abs(expected) < 4 * SMALLEST_NORMAL, 4 * SMALLEST_NORMAL, 0)
    assert_within(got, expected, 4, flushed)


@pytest.mark.parametrize("dtype", [BF16, np.float16])
@pytest.mark.parametrize("name", SMOOTH)
def test_the_shorter_forms_for_16_bit_results_hold_for_every_value(device, name, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(-1, 256)
    x = np.where(abs(wide(x)) < SMALLEST_NORMAL, 0, x).astype(dtype)
    a, b = np.zeros((len(x), 1), dtype), np.zeros((1, x.shape[1]), dtype)
    got = npu.gemm(a, b, x, post_ops=activation(name), device=device)
    with np.errstate(all="ignore"):
        expected = ACTIVATIONS[name](wide(x), *PARAMETERS.get(name, ()))
    assert_within(got, expected, 0.6, np.where(abs(expected) < 1e-37, 1e-37, 0))


@pytest.mark.parametrize("precision", ["highest", "high"])
@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu", "logistic", "tanh"])
def test_a_bf16_result_is_as_accurate_for_any_f32_sum(device, name, precision):
    random, parameters = np.random.default_rng(5), PARAMETERS.get(name, ())
    x = np.append(whole_range(), random.uniform(-14, 7, 30_000).astype("f")).reshape(-1, 200)
    x = np.where(abs(x) < SMALLEST_NORMAL, 0, x)
    factor = 1 + sample(random, x.shape, BF16) / 2
    a, b = np.zeros((len(x), 1), BF16), np.zeros((1, x.shape[1]), BF16)
    chain = [activation(name), post.mul(factor)]
    got = npu.gemm(a, b, x, post_ops=chain, precision=precision, device=device)
    with np.errstate(all="ignore"):
        expected = ACTIVATIONS[name](wide(x), *parameters) * wide(factor)
    assert_within(got, expected, 0.6, np.where(abs(expected) < 1e-37, 1e-37, 0))


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("bits", [None, 8])
def test_the_programs_with_shared_loops_have_every_activation(name, bits):
    x = whole_range()[:4000].reshape(-1, 200)
    a, b = np.zeros((len(x), 32), BF16), np.ones((32, x.shape[1]), BF16)
    b = npu.pack(b, "high", bits=bits, device="sim:npu2")
    options = {"precision": "high", "out_dtype": np.float32, "device": "sim:npu2"}
    got = npu.gemm(a, b, x, post_ops=activation(name), **options)
    np.testing.assert_array_equal(got, applied("sim:npu2", x, [activation(name)]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_gated_activations_of_minus_infinity_are_those_of_pytorch(device, dtype):
    torch = pytest.importorskip("torch")
    x, functional = np.array([-np.inf, -1e4], dtype), torch.nn.functional
    for name, function in (
        ("gelu", functional.gelu),
        ("gelu_tanh", partial(functional.gelu, approximate="tanh")),
        ("silu", functional.silu),
    ):
        got = npu.element_wise(x, activation(name), device=device)
        np.testing.assert_array_equal(wide(got), function(torch.from_numpy(wide(x))))


@pytest.mark.parametrize("bounds", [(0, np.inf), (-0.3, 1.001), (-np.inf, -3e38), (np.nan, 1)])
def test_a_bias_a_residual_and_a_clamp_round_to_bf16_once(device, bounds):
    random, specials = np.random.default_rng(6), np.array(SPECIALS, "f")
    a, b = sample(random, (77, 1), BF16), sample(random, (1, 83), BF16)
    bias, residual = sample(random, 83, np.float32), sample(random, (77, 83), BF16)
    with np.errstate(all="ignore"):
        bias[: len(specials)], residual[: len(specials)] = specials, specials[:, None].astype(BF16)
        sums = a.astype("f") @ b.astype("f") + bias + residual.astype("f")
        expected = np.minimum(np.maximum(sums, np.float32(bounds[0])), bounds[1]).astype(BF16)
    got = npu.gemm(a, b, bias, post_ops=[post.add(residual), post.clip(*bounds)], device=device)
    np.testing.assert_array_equal(wide(got), wide(expected))


@pytest.mark.parametrize("precision", ["highest", "fast"])
@pytest.mark.parametrize("factor", [0.5, 2.0**-20, 0.75, -0.5, 4.0])
def test_a_constant_factor_is_exact_over_the_whole_range(device, factor, precision):
    """An image takes another program than a matrix does."""
    x = whole_range()[:4000].reshape(-1, 200)
    a, b = np.zeros((len(x), 1), BF16), np.zeros((1, x.shape[1]), BF16)
    options = {"precision": precision, "device": device}
    by_matrix = npu.gemm(a, b, x, post_ops=post.linear(factor, 0), **options)
    chain = [post.add(x), post.linear(factor, 0)]
    by_image = npu.conv2d(
        a[None, None], b.T[..., None, None], post_ops=chain, layout="NHWC", **options
    )
    for got in (by_matrix, by_image[0, 0]):
        assert_within(got, wide(x) * factor, 0.51, SMALLEST_NORMAL)


def test_f32_products_round_as_in_numpy(device):
    """Factors of 13 bits make many ties."""
    x, y = (np.random.default_rng(n).integers(-8191, 8192, 20_000).astype("f") for n in range(2))
    np.testing.assert_array_equal(npu.element_wise(x, post.mul(y), device=device), x * y)


@pytest.mark.parametrize("names", [("tanh", "gelu"), ("gelu_tanh", "silu"), ("soft_relu", "sqrt")])
def test_a_chain_holds_any_two_activations(device, names):
    random = np.random.default_rng(4)
    x, operand = (4 * sample(random, (90, 200), np.float32) for _ in range(2))
    first, second = (lambda x, n=n: ACTIVATIONS[n](x, *PARAMETERS.get(n, ())) for n in names)
    got = applied(device, x, [activation(names[0]), post.max(operand), activation(names[1])])
    assert_within(got, second(np.maximum(first(wide(x)), operand)), 4, 1e-6)


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("name", ELEMENT_WISE)
def test_element_wise_steps_over_the_whole_range(device, name, position):
    values = whole_range()[:120]
    x, operand = np.repeat(values[:, None], len(values), axis=1), values
    got = applied(device, x, [getattr(post, name)(operand, position)])
    arguments = (wide(x), wide(operand))[:: -1 if position else 1]
    with np.errstate(all="ignore"):
        expected = ELEMENT_WISE[name](*arguments)
    assert_within(got, expected, 0.5, np.where(abs(expected) < SMALLEST_NORMAL, SMALLEST_NORMAL, 0))


def broadcastable(shape):
    sizes = st.tuples(*(st.sampled_from([1, size]) for size in shape))
    return st.builds(lambda full, start: full[start:], sizes, st.integers(0, len(shape)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 90), st.integers(1, 300)),
    seed=st.integers(0, 2**32),
    data=st.data(),
)
def test_operands_broadcast(device, dtype, shape, seed, data):
    (batch, m, n), random = shape, np.random.default_rng(seed)
    a, b = sample(random, (batch, m, 9), dtype), sample(random, (9, n), dtype)
    c, e = (
        sample(random, data.draw(broadcastable(shape)), data.draw(st.sampled_from([dtype, "f4"])))
        for _ in range(2)
    )
    out = npu.empty(shape, dtype, device=device) if data.draw(st.booleans()) else None
    chain = [post.leaky_relu(0.25), post.sub(e, position=1), post.linear(2, 1)]
    got = npu.gemm(a, b, c, alpha=-0.75, beta=0.5, post_ops=chain, out=out, device=device)
    x = -0.75 * (wide(a) @ wide(b)) + 0.5 * wide(c)
    assert_within(got, 2 * (wide(e) - np.where(x < 0, x / 4, x)) + 1, 1, 1e-5)


@pytest.mark.parametrize("operand_dtype", [BF16, np.float32])
@pytest.mark.parametrize(("m", "n", "b_transposed"), [(171, 301, False), (650, 530, True)])
def test_the_blocked_variant_fuses_at_ragged_edges(device, m, n, b_transposed, operand_dtype):
    random = np.random.default_rng(1)
    a, b = sample(random, (m, 141), BF16), sample(random, (141, n), BF16)
    b = np.asfortranarray(b) if b_transposed else b
    c, e = sample(random, n, operand_dtype), sample(random, (m, n), operand_dtype)
    chain = [post.relu(), post.mul(e), post.clip(-3, 2)]
    got = npu.gemm(a, b, c, post_ops=chain, variant="blocked", device=device)
    expected = np.clip(np.maximum(wide(a) @ wide(b) + wide(c), 0) * wide(e), -3, 2)
    assert_within(got, expected, 1, 1e-4)


@pytest.mark.parametrize("shape", [(20, 30, 41), (165, 259, 263)])
@pytest.mark.parametrize("out_dtype", [np.int8, np.float32])
def test_int8_with_post_ops(device, shape, out_dtype):
    (m, k, n), random = shape, np.random.default_rng(2)
    a, b = sample(random, (m, k), np.int8), sample(random, (k, n), np.int8)
    bias, residual = random.integers(-9, 9, n, np.int32), sample(random, (m, n), np.int8)
    chain = [post.relu(), post.add(residual)]
    got = npu.gemm(a, b, bias, alpha=2**-8, post_ops=chain, out_dtype=out_dtype, device=device)
    expected = np.maximum(wide(a) @ wide(b) / 256 + bias, 0) + residual
    if out_dtype == np.int8:
        expected = np.clip(np.rint(expected), -128, 127)
    np.testing.assert_array_equal(got, expected.astype(out_dtype), strict=True)


def test_the_bias_is_not_read_when_beta_is_zero(device):
    got = npu.gemm([[1.0, 2.0]], [[3.0], [4.0]], np.nan, beta=0, device=device)
    assert got.tolist() == [[11]]


def test_scalars_are_not_remembered_by_shape(device):
    one = np.ones((1, 1), np.float32)
    for alpha in (2.0, 3.0, 0.0, -0.0, np.nan, -np.inf, 0.0):
        got = npu.gemm(one, one, alpha=alpha, device=device)[0, 0]
        assert np.isnan(got) if np.isnan(alpha) else got.tobytes() == np.float32(alpha).tobytes()


def test_a_fused_call_is_one_dispatch_and_moves_each_tensor_once(device):
    a, b, c, residual = (
        npu.asarray(np.ones(shape, BF16), device=device)
        for shape in ((4096, 16), (16, 64), (64,), (4096, 64))
    )
    chain = [post.linear(2, 1), post.add(residual), post.clip(0, 99)]
    with npu.profile(timed=False) as counts:
        got = npu.gemm(a, b, c, post_ops=chain, device=device)
    assert (got == 36).all()
    assert (counts.dispatches, counts.copied_bytes, counts.host_bytes) == (1, c.nbytes, 0)
    assert counts.dram_bytes < 1.15 * (a.nbytes + residual.nbytes + got.nbytes)


@pytest.mark.parametrize("case", peer_cases("acl_gemm"))
def test_acl_cases(device, case):
    for dtype in FLOATS:
        random = np.random.default_rng(3)
        a, b, c = (sample(random, case[f"{name}_shape"], dtype) for name in ("a", "b", "bias"))
        steps = [
            _acl_step(case[key], random, dtype) for key in ("act1", "eltwise", "act2") if case[key]
        ]
        options = {"alpha": case["alpha"], "beta": case["beta"], "device": device}
        options["post_ops"] = [post_op for post_op, _ in steps]
        if not case["valid"]:
            with pytest.raises(ValueError, match="does not broadcast"):
                npu.gemm(a, b, c, **options)
            continue
        expected = case["alpha"] * (wide(a) @ wide(b)) + case["beta"] * wide(c)
        for _, function in steps:
            expected = function(expected)
        got = npu.gemm(a, b, c, **options)
        assert_within(got.reshape(case["out_shape"]), expected.reshape(case["out_shape"]), 1, 1e-4)


def _acl_step(step, random, dtype):
    """Our post-op, and the oracle's function."""
    if "name" in step:
        parameters = {key: value for key, value in step.items() if key != "name"}
        activation = ACTIVATIONS[step["name"]]
        return getattr(post, step["name"])(**parameters), lambda x: activation(x, **parameters)
    operand, order = sample(random, step["shape"], dtype), -1 if step["position"] else 1
    post_op = getattr(post, step["op"])(operand, step["position"])
    return post_op, lambda x: ELEMENT_WISE[step["op"]](*(x, wide(operand))[::order])
