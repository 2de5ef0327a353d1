"""Expressions over the vectors `a`, `b` and `c` and the int `n`, with their values in NumPy."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from tests.aie_api.harness import DTYPES


class Case(NamedTuple):
    inputs: Sequence[tuple[str, int]]  # element type and elements
    expression: str
    oracle: Callable | None = None
    arguments: Sequence[int] = (0,)

    def body(self):
        loads = "".join(
            f"auto {name} = load_v<{elements}>(({element} *){pointer}); "
            for name, pointer, (element, elements) in zip("abc", "xyz", self.inputs, strict=False)
        )
        return f"{loads}auto r = {self.expression}; store_v((decltype(r)::value_type *)out, r);"


def wide(values):
    return values.astype(np.int64 if values.dtype.kind in "iu" else np.float64)


def zipped(a, b, n):
    return np.stack([a.reshape(-1, n), b.reshape(-1, n)], axis=1).ravel()


def unzipped(a, b, n):
    return np.concatenate([a, b]).reshape(-1, 2, n).transpose(1, 0, 2).ravel()


def moving_cases(element, elements):
    one, two = [(element, elements)], [(element, elements)] * 2
    chunks = [2**power for power in range(elements.bit_length())]
    distances = range(elements + 1)
    paired = "[&] {{ auto [p, q] = {}(a, b, n); return concat(p, q); }}()".format
    return {
        "down": Case(
            two, "shuffle_down_fill(a, b, n)", lambda a, b, n: np.r_[a[n:], b[:n]], distances
        ),
        "up": Case(
            two,
            "shuffle_up_fill(a, b, n)",
            lambda a, b, n: np.r_[b[elements - n :], a[: elements - n]],
            distances,
        ),
        "zip": Case(two, paired("interleave_zip"), zipped, chunks),
        "unzip": Case(two, paired("interleave_unzip"), unzipped, chunks),
        "transpose": Case(
            one, f"transpose(a, n, {elements} / n)", lambda a, n: a.reshape(n, -1).T.ravel(), chunks
        ),
        "select": Case(
            two,
            "select(a, b, lt(a, b) & ~(lt(b, a) << 1))",
            lambda a, b, n: np.where((a < b) & ~np.r_[False, (b < a)[:-1]], b, a),
        ),
    }


def ordering_cases(element, elements):
    three = [(element, elements)] * 3
    return {
        "max_min": Case(
            three, "min(max(a, b), c)", lambda a, b, c, n: np.minimum(np.maximum(a, b), c)
        ),
        "ge_eq": Case(
            three,
            "select(a, c, ge(a, b) & neq(max(a, c), a))",
            lambda a, b, c, n: np.where((a >= b) & (a < c), c, a),
        ),
        "reduce": Case(
            three,
            "decltype(a)(reduce_max(a), reduce_min(b)).extract<16 / sizeof(a.get(0))>(0)",
            lambda a, b, c, n: np.array([a.max(), b.min()]),
        ),
    }


def integer_cases(element, elements):
    two, three = [(element, elements)] * 2, [(element, elements)] * 3
    dtype = DTYPES[element]
    unsigned = f"u{np.dtype(dtype).itemsize}"
    return {
        "arithmetic": Case(
            three,
            "bit_xor(abs(sub(add(a, b), c)), bit_or(b.get(1), bit_and(a, bit_not(c))))",
            lambda a, b, c, n: np.abs(a + b - c) ^ (b[1] | a & ~c),
        ),
        "shifts": Case(
            three,
            "concat(upshift(a, n), add(downshift(b, n), logical_downshift(c, n)))",
            lambda a, b, c, n: np.r_[a << n, (b >> n) + (c.view(unsigned) >> n).view(dtype)],
            range(8),
        ),
        "mac": Case(
            three,
            f"msc(mac(mul(a, b), b, c), a, c[2]).to_vector<{element}>()",
            lambda a, b, c, n: a * b + b * c - a * c[2],
        ),
        "sum": Case(
            two,
            f"broadcast<{element}, {elements}>(reduce_add(a))",
            lambda a, b, n: np.full(elements, a.sum(dtype=dtype)),
        ),
    }


def matrix_case(m, k, n, element, out):
    def product(a, b, c, _):
        exact = wide(a).reshape(m, k) @ wide(b).reshape(k, n) + wide(c).reshape(m, n)
        return exact.astype(DTYPES[out]).ravel()

    return Case(
        [(element, m * k), (element, k * n), (out, m * n)],
        f"mmul<{m}, {k}, {n}, {element}>(c).mac(a, b).to_vector<{out}>()",
        product,
    )


def family(make, *rows):
    return {
        f"{name}_{element}x{elements}": case
        for element, elements in rows
        for name, case in make(element, elements).items()
    }


SHORTS, FLOATS, HALVES = ("int16", 32), ("float", 16), ("bfloat16", 32)

# Random floats are small multiples of 1/8, so that these sums and products are exact.
EXACT = {
    **family(moving_cases, ("uint8", 64), ("int16", 16), ("int32", 32)),
    **family(ordering_cases, ("uint8", 64), ("int32", 16), HALVES, FLOATS),
    **family(integer_cases, ("int8", 64), ("uint16", 32), ("int32", 16)),
    "transpose_8x8": Case(
        [("int16", 64)], "transpose(a, 8, 8)", lambda a, n: a.reshape(8, 8).T.ravel()
    ),
    # What host::opaque protects from Clang.
    "select_of_merged_bits": Case(
        [("int32", 16)],
        "[&] { auto s = add(a, 5); return select(s, bit_xor(0x7FFFFFFF, s), lt(s, 0)); }()",
        lambda a, n: np.where(a + 5 < 0, (a + 5) ^ 0x7FFFFFFF, a + 5),
    ),
    "reverse": Case([SHORTS], "reverse(a)", lambda a, n: a[::-1]),
    "replicate": Case(
        [SHORTS],
        "shuffle_up_replicate(shuffle_down_replicate(a, n), 1)",
        lambda a, n: np.r_[a[n], a[n:], np.full(n, a[-1])][:32],
        (0, 5),
    ),
    "parts": Case(
        [SHORTS, ("int16", 8)],
        "b.grow_replicate<32>().insert(n, a.extract<8>(3 - n))",
        lambda a, b, n: np.r_[np.tile(b, n), a.reshape(4, 8)[3 - n], np.tile(b, 3 - n)],
        range(4),
    ),
    "cast_unpack_pack": Case(
        [SHORTS],
        "a.pack().cast_to<uint8>().unpack()",
        lambda a, n: a.astype(np.uint8).astype(np.uint16),
    ),
    "mask_words": Case(
        [("uint8", 64)],
        "select(uint8(7), a, mask<64>::from_uint32(~0u, 0u) << n)",
        lambda a, n: np.where((np.arange(64) - n) // 32 == 0, a, 7),
        (0, 9, 40, 64),
    ),
    "bfloat16_arithmetic": Case(
        [HALVES] * 3,
        "mac(sub(mul(a, b), add(a, c)), c, c).to_vector<float>()",
        lambda a, b, c, n: (wide(a) * wide(b) - wide(a + c) + wide(c) ** 2).astype(np.float32),
    ),
    "to_float": Case(
        [("int32", 16)], "to_float(a, n)", lambda a, n: a.astype(np.float32) / 2**n, (0, 7)
    ),
    "to_fixed": Case(
        [FLOATS],
        "to_fixed<int16>(a, n)",
        lambda a, n: np.rint(a * 2.0**n).clip(-32768, 32767).astype(np.int16),
        (0, 2, 14),
    ),
    "accumulate": Case(
        [SHORTS] * 3,
        "accumulate<32>(mul(b, c), a, n, b, c).to_vector<int16>()",
        lambda a, b, c, n: b * c + a[n] * b + a[n + 1] * c,
        (0, 6),
    ),
    "sliding_mul": Case(
        [("int8", 32), ("uint8", 64)],
        "sliding_mul_xy_ops<32, 8, 1, 1, int8, uint8>::mul(a, n, b, 0).to_vector<int32>()",
        lambda a, b, n: np.correlate(wide(b), wide(a[n : n + 8]))[:32].astype(np.int32),
        (0, 8),
    ),
    "mmul_int8": matrix_case(8, 8, 8, "int8", "int32"),
    "mmul_uint8": matrix_case(4, 8, 8, "uint8", "int32"),
    "mmul_int16": matrix_case(4, 4, 8, "int16", "int32"),
    "mmul_bfloat16_4x8x4": matrix_case(4, 8, 4, "bfloat16", "float"),
    "mmul_bfloat16_4x8x8": matrix_case(4, 8, 8, "bfloat16", "float"),
    "mmul_float": matrix_case(4, 8, 4, "float", "float"),
}

# Expressions whose behaviour test_values.py checks one by one.
SPECIAL = {
    "narrow_32": Case([("int32", 16)], "accum<acc32, 16>(a).to_vector<int8>(n)"),
    "narrow_64": Case([("int32", 16)] * 2, "mul(a, b).to_vector<int32>(n)"),
    "shift_32_to_32": Case([("int32", 16)], "accum<acc32, 16>(a).to_vector<int32>(n)"),
    "upshift_int16": Case([SHORTS], "upshift(a, n)"),
    "to_bfloat16": Case([FLOATS], "accum<accfloat, 16>(a).to_vector<bfloat16>()"),
    "max_bfloat16": Case([HALVES] * 2, "max(a, b)"),
    "max_float": Case([FLOATS] * 2, "max(a, b)"),
    "add_float": Case([FLOATS] * 2, "add(a, b)"),
    "mul_float": Case([FLOATS] * 2, "mul(a, b).to_vector<float>()"),
    "inverse": Case([FLOATS], "inv(a)"),
    "inverse_root": Case([FLOATS], "invsqrt(a)"),
    "shuffle_down_open": Case([FLOATS], "shuffle_down(a, n)"),
}
NPU2_ONLY = {
    "exp2_float": Case([FLOATS], "aie::exp2(a)"),
    "tanh_float": Case([FLOATS], "aie::tanh(a)"),
    "mmul_blocks": Case(
        [("float", 64)] * 2,
        "mmul<8, 8, 8, bfp16ebs8>().mul(accum<accfloat, 64>(a).to_vector<bfp16ebs8>(), "
        "op_transpose(accum<accfloat, 64>(b).to_vector<bfp16ebs8>())).to_vector<float>()",
    ),
}


def random_elements(rng, element, elements):
    dtype = DTYPES[element]
    if dtype in (bfloat16, np.float32):
        return (rng.integers(-60, 60, elements) / 8).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, elements, dtype, endpoint=True)
