"""The model of aie_api gives the chip's values, and stops on what the chip does not allow."""

import ctypes

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

from npu_ops.simulator.compiler import host_compiler
from tests.aie_api import oracles
from tests.aie_api.cases import EXACT, NPU2_ONLY, SPECIAL, random_elements
from tests.aie_api.harness import DTYPES, CoreFaultError, Functions, aligned, timed_compiler
from tests.aie_api.oracles import EVEN, ROUNDINGS

ACCESSES = {
    "load": "store_v((uint8 *)out, load_v<64>((uint8 *)x + n));",
    "load_unaligned": "store_v((uint8 *)out, load_unaligned_v<64>((uint8 *)x + n));",
    "store": "store_v((uint8 *)x + n, load_v<64>((uint8 *)out));",
    "store_unaligned": "store_unaligned_v((uint8 *)x + n, load_v<64>((uint8 *)out));",
}
BLOCK_STREAMS = """
    block_vector_output_buffer_stream<bfp16ebs8, 64> sink((bfp16ebs8 *)y);
    for (int i = 0; i < 2; ++i)
        sink << accum<accfloat, 64>(load_v<64>((float *)x + 64 * i)).to_vector<bfp16ebs8>();
    block_vector_input_buffer_stream<bfp16ebs8, 64> source((bfp16ebs8 *)y);
    source.seek(1);
    store_v((float *)out, accum<accfloat, 64>(source.pop()).to_vector<float>());
"""
SEVEN_POPS = """
    block_vector_input_buffer_stream<bfp16ebs8, 64> source((bfp16ebs8 *)y);
    source.seek(n);
    for (int i = 0; i < 7; ++i)
        store_v((float *)out, accum<accfloat, 64>(source.pop()).to_vector<float>());
"""
LOOKUP = """
    const lut<4, uint8> table(256, y, z);
    parallel_lookup<uint8, lut<4, uint8>> lookup(table);
    store_v((uint8 *)out, lookup.fetch(load_v<32>((uint8 *)x)));
"""
CASES = EXACT | SPECIAL | NPU2_ONLY


class Model(Functions):
    def __init__(self, chip, folder, compile_kernels):
        self.chip = chip
        bodies = {name: case.body() for name, case in CASES.items()} | ACCESSES
        bodies["block_streams"] = BLOCK_STREAMS
        bodies["seven_pops"] = SEVEN_POPS
        if chip == "npu1":
            bodies = {name: bodies[name] for name in [*EXACT, *SPECIAL, *ACCESSES]}
        bodies["lookup"] = LOOKUP
        super().__init__(bodies, chip, folder, compile_kernels)

    def evaluate(self, name, dtype, *values, **settings):
        """Short lists of values are repeated to fill their vector."""
        inputs = [
            aligned(np.resize(np.asarray(given).astype(DTYPES[element]), elements))
            for given, (element, elements) in zip(values, CASES[name].inputs, strict=True)
        ]
        out = aligned(np.zeros(512, np.uint8))
        self.call(name, [out, *inputs], **settings)
        return out.view(dtype)


@pytest.fixture(scope="module")
def npu1(tmp_path_factory):
    # Without -march, this also covers the code for hosts with narrow registers.
    compiler = host_compiler()
    portable = compiler._replace(flags=tuple(f for f in compiler.flags if "-march" not in f))
    return Model("npu1", tmp_path_factory.mktemp("npu1"), portable.kernels)


@pytest.fixture(scope="module")
def plain_npu2(tmp_path_factory):
    return Model("npu2", tmp_path_factory.mktemp("npu2"), host_compiler().kernels)


@pytest.fixture(scope="module")
def timed_npu2(tmp_path_factory):
    return Model("npu2", tmp_path_factory.mktemp("timed"), timed_compiler())


@pytest.fixture(params=["plain_npu2", "timed_npu2"])
def npu2(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["npu1", "plain_npu2", "timed_npu2"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_exact_calls_agree_with_numpy(model, rng):
    for name, case in EXACT.items():
        for n in [*case.arguments] * 4:
            inputs = [random_elements(rng, *vector) for vector in case.inputs]
            expected = case.oracle(*inputs, n)
            got = model.evaluate(name, expected.dtype, *inputs, n=n)
            assert_array_equal(got[: expected.size], expected, f"{name} with n = {n}")


@pytest.mark.parametrize("saturation", [0, 1, 3])
def test_integers_narrow_under_every_mode(model, rng, saturation):
    a = np.r_[np.arange(-6, 6) * 2, rng.integers(-5000, 5000, 2), -(2**31), 2**31 - 1]
    b = rng.integers(-(2**31), 2**31, 16)
    for rounding in ROUNDINGS:
        for n in (0, 1, 2, 3, 31, 32, 40):
            modes = {"n": n, "rounding": rounding, "saturation": saturation}
            for name, dtype, inputs in [("narrow_32", "i1", [a]), ("narrow_64", "i4", [a, b])]:
                exact = np.prod(inputs, axis=0)
                assert_array_equal(
                    model.evaluate(name, dtype, *inputs, **modes)[:16],
                    oracles.shifted_down(exact, n, rounding, saturation, dtype),
                    f"{name} {modes}",
                )


def test_upshift_obeys_the_saturation_mode(model):
    got = model.evaluate("upshift_int16", np.int16, [3, 20000, -20000], n=1, saturation=1)
    assert got[:3].tolist() == [6, 32767, -32768]


def test_floats_narrow_under_every_mode_and_keep_subnormals(model, rng):
    ties = np.array([1, -1])[:, None] * (1 + np.array([1, 3]) / 256)
    values = np.r_[ties.ravel(), 3e-39, -3e-39, rng.normal(size=10)].astype(np.float32)
    for rounding in ROUNDINGS:
        got = model.evaluate("to_bfloat16", bfloat16, values, rounding=rounding)
        assert_array_equal(got[:16], oracles.rounded_to_bfloat16(values, rounding), f"{rounding}")


@pytest.mark.parametrize(("name", "dtype"), [("max_bfloat16", bfloat16), ("max_float", "f4")])
def test_max_keeps_a_nan_only_in_its_first_operand(model, name, dtype):
    got = model.evaluate(name, dtype, [np.nan, 1], [1, np.nan])
    assert_array_equal(got[:2].astype(np.float32), [np.nan, 1])


def test_float_max_cannot_tell_values_apart_whose_difference_is_subnormal(model):
    assert model.evaluate("max_float", "f4", [2e-38], [2.5e-38])[0] == np.float32(2e-38)


def test_float_sums_flush_and_give_a_nan_whose_high_half_is_infinity(model):
    a, b = [-2.5e-38, 1e-38, 3e38, np.inf], [2e-38, 1e-38, 3e38, -np.inf]
    doubled = (2 * np.float32(1e-38)).view(np.uint32)
    got = model.evaluate("add_float", np.uint32, a, b)
    assert got[:4].tolist() == [0x80000000, doubled, 0x7F800000, 0x7F800001]


def test_emulated_float_product_is_within_2_ulp_and_turns_infinity_into_nan(model, rng):
    for rounding in (0, EVEN) * 20:
        a, b = rng.normal(size=(2, 16)).astype(np.float32)
        got = model.evaluate("mul_float", "f4", a, b, rounding=rounding)[:16]
        np.testing.assert_array_max_ulp(got, a * b, 2)
    assert np.isnan(model.evaluate("mul_float", "f4", [np.inf], [2])[0])


def test_inverses_are_approximate(model, rng):
    x = rng.uniform(0.01, 100, 16).astype(np.float32)
    assert_allclose(model.evaluate("inverse", "f4", x)[:16], 1 / x, rtol=2.5e-4)
    error = np.abs(model.evaluate("inverse_root", "f4", x)[:16] * np.sqrt(x) - 1)
    assert 1e-5 < error.max() < 7e-4


def test_exp2_and_tanh_are_as_far_off_as_published(npu2):
    x = np.arange(16) / 8 - 1
    ratio = npu2.evaluate("exp2_float", bfloat16, x)[:16].astype(float) / np.exp2(x)
    assert ratio.min() == 1 and 1.06 < ratio.max() < 1.0615
    x = np.arange(16) / 4 - 2
    got = npu2.evaluate("tanh_float", bfloat16, x)[:16].astype(float)
    assert_array_equal(got[abs(x) <= 0.5], x[abs(x) <= 0.5])
    assert 0.02 < np.abs(got - np.tanh(x))[abs(x) > 0.5].max() < 0.04


@pytest.mark.parametrize("rounding", [0, EVEN])
def test_bfp16_blocks_in_memory_and_in_products(npu2, rng, rounding):
    values = (rng.normal(size=128) * 10.0 ** rng.integers(-2, 2, 128)).astype(np.float32)
    values[64] = 1023.9  # its mantissa rounds up to 128
    out, memory = aligned(np.zeros(64, np.float32)), aligned(np.zeros(192, np.uint8))
    npu2.call("block_streams", [out, aligned(values), memory], rounding=rounding)
    assert_array_equal(
        memory[:144], np.hstack(oracles.as_blocks(values, rounding)).astype(np.uint8).ravel()
    )
    a, b = oracles.through_blocks(values, rounding).reshape(2, 8, 8)
    assert_array_equal(out, b.ravel())
    got = npu2.evaluate("mmul_blocks", "f4", values[:64], values[64:], rounding=rounding)
    assert_array_equal(got[:64], (a @ b.T).ravel())


def test_an_infinity_spoils_its_whole_bfp16_block(npu2):
    got = npu2.evaluate("mmul_blocks", "f4", np.r_[np.inf, np.ones(63)], np.eye(8).ravel())
    assert np.isnan(got[:8]).all() and (got[8:64] == 1).all()


def test_undefined_elements_are_poisoned(model):
    got = model.evaluate("shuffle_down_open", "f4", np.arange(16), n=14)[:16]
    assert_array_equal(got, [14, 15] + [np.nan] * 14)


@pytest.mark.parametrize(
    ("name", "n", "rule"),
    [
        ("down_uint8x64", 65, "at most as many elements"),
        ("zip_uint8x64", 3, "power of two"),
        ("transpose_uint8x64", 3, "rows times columns"),
        ("parts", 4, "past the last part"),
        ("narrow_32", 60, "between -4 and 59"),
        ("shift_32_to_32", 1, "without a shift"),
    ],
)
def test_a_broken_rule_stops_the_core(plain_npu2, name, n, rule):
    with pytest.raises(CoreFaultError, match=rule):
        plain_npu2.evaluate(name, np.uint8, *[[0]] * len(CASES[name].inputs), n=n)


@pytest.mark.parametrize(
    ("name", "allowed", "refused"),
    [
        ("load", {"npu1": [0, 32, 128], "npu2": [0, 128]}, [16, 160, 192]),
        ("store", {"npu1": [0, 32, 128], "npu2": [0, 128]}, [16, 160, 192]),
        ("load_unaligned", {"npu1": [1, 127], "npu2": [1, 127]}, [128]),
        ("store_unaligned", {"npu1": [1, 127], "npu2": [1, 127]}, [128]),
    ],
)
def test_accesses_keep_to_their_buffer_windows_included(model, name, allowed, refused):
    arena, out = aligned(np.arange(256, dtype=np.uint8)), aligned(np.full(64, 255, np.uint8))
    room = np.maximum(192 - 16 * np.arange(16), 0).astype(np.uint32)
    pointer = ctypes.c_void_p
    model.library.guard(pointer(arena.ctypes.data), pointer(256), pointer(room.ctypes.data))
    try:
        for offset in allowed[model.chip]:
            model.call(name, [out, arena], n=offset)
            assert_array_equal(out, arena[offset : offset + 64])
        for offset in refused + [32] * (model.chip == "npu2" and "unaligned" not in name):
            with pytest.raises(CoreFaultError, match="refused"):
                model.call(name, [out, arena], n=offset)
    finally:
        model.library.guard(None, None, None)


def test_a_bfp16_stream_must_seek_before_it_crosses_a_multiple_of_576_bytes(plain_npu2):
    arrays = [aligned(np.zeros(1024, np.uint8)) for _ in range(3)]
    plain_npu2.call("seven_pops", arrays, n=1)
    with pytest.raises(CoreFaultError, match="runs dry"):
        plain_npu2.call("seven_pops", arrays, n=2)


def test_each_of_four_lanes_looks_in_its_own_copy_of_a_table(model):
    random, run = np.random.default_rng(0), 8 if model.chip == "npu1" else 16
    keys, copies = random.integers(0, 256, 32, np.uint8), random.integers(0, 256, (4, 256))
    pairs = copies.reshape(2, 2, -1, run).swapaxes(1, 2).astype(np.uint16)
    out = aligned(np.zeros(32, np.uint8))
    model.call("lookup", [out, aligned(keys), *map(aligned, pairs)])
    assert_array_equal(out, copies[np.arange(32) % 4, keys])
