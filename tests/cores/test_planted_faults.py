"""Each check of the cores fails for a kernel that has its fault planted in it."""

import dataclasses
import re

import pytest

from npu_ops.hardware.chips import NPU1, NPU2
from npu_ops.simulator.image import NO_CLANG, clang
from tests.cores.data_sizes import constant_bytes
from tests.cores.survey import survey
from tests.toolchain.samples import lanes_sample

pytestmark = pytest.mark.skipif(not clang(), reason=NO_CLANG)

KERNELS = """
#include <aie_api/aie.hpp>
#include "common/loops.h"
#define APART __attribute__((noinline)) static
extern "C" int puts(const char *);
template <int N> [[gnu::always_inline]] inline void repeat(auto step) {{
  step(N);
  if constexpr (N > 1) repeat<N - 1>(step);
}}
{}
extern "C" void lane_start() {{}}
extern "C" void lane_emit() {{}}
extern "C" void lane_take(int32_t *p, int n) {{ {} }}
"""
COPIES = "for (int i = 0; i < 4096; i += 16) aie::store_v(p + i, aie::add(aie::load_v<16>(p), n));"
LOCAL_ARRAY = "volatile int words[150]; words[n] = n; p[0] = words[p[1]];"
F32_PRODUCT = """auto x = aie::load_v<16>((float *)p);
aie::store_v((float *)p, aie::mul(x, x).to_vector<float>());"""
PLANTED = {
    "scalar division": ("", "p[0] = p[1] / n;", None),
    "rolled loop": ("", f"LOOP_ROLLED {COPIES}", None),
    "modest frame": ("", LOCAL_ARRAY, None),
    "f32 comparison": (
        "",
        "auto x = aie::load_v<16>((float *)p); p[0] = aie::eq(x, 1.0f).to_uint32();",
        "eq and neq of f32",
    ),
    "16 bytes": (
        "",
        "auto x = aie::load_v<16>((int8_t *)p); aie::store_v((int8_t *)p, aie::add(x, x));",
        "16 bytes",
    ),
    "narrowed and unpacked": (
        "",
        """aie::accum<acc32, 32> sums(aie::load_v<32>(p));
        aie::store_v((int16_t *)p, sums.to_vector<int8_t>().unpack());""",
        "straight into unpack",
    ),
    "unrolled loop": ("", COPIES, "may unroll"),
    "trailing zeros": ("", "p[0] = __builtin_ctz(n);", r"planted.cc:\d+, in lane_take: .*cttz"),
    "vector operator": (
        "using V = int __attribute__((vector_size(64)));",
        "*(V *)p <<= ((V *)p)[1];",
        "no shl of <16 x i32>",
    ),
    "wide product": ("", "*(__int128 *)p *= ((__int128 *)p)[1];", "no mul of i128"),
    "C library": ("", 'puts("");', "puts is defined nowhere"),
    "long copy": ("", "__builtin_memcpy(p, p + 4096, n);", "run-time size"),
    "function pointer": ("", "(*(void (**)())p)();", "through a pointer"),
    "static": ("", "static int calls; p[0] = ++calls;", "calls.* is a variable"),
    "byte stores": ("", "for (int i = 0; i < n; ++i) ((char *)p)[i] = i;", "8- or 16-bit store"),
    "soft float": ("", "for (int i = 0; i < n; ++i) ((float *)p)[i] *= 3;", "soft-float"),
    "large frame": ("", LOCAL_ARRAY.replace("150", "300"), "of stack, past half of 2048"),
    "deep calls": (
        f"APART void inner(int32_t *p, int n) {{ {LOCAL_ARRAY} }}",
        f"{LOCAL_ARRAY} inner(p, n);",
        "of stack, past half",
    ),
    "vectors held across a call": (
        "APART void inner(int32_t *p) { p[p[0]] = 0; }",
        """aie::vector<int32_t, 16> held[17];
        repeat<16>([&](int i) { held[i] = aie::load_v<16>(p + 16 * i); });
        inner(p);
        repeat<16>([&](int i) { aie::store_v(p + 16 * i, held[i]); });""",
        "of stack, past half",
    ),
    "oversize kernel": (
        "",
        "repeat<500>([&](int i) { ((volatile int *)p)[i] = ((volatile int *)p)[0] * i / n; });",
        "B of code is past",
    ),
    "oversize table": ("const int kTable[16000] = {1, 2};", "p[0] = kTable[n];", "the constants"),
}


def faults_of(chip, folder, helpers, body):
    source = folder / "planted.cc"
    source.write_text(KERNELS.format(helpers, body))
    return survey(dataclasses.replace(lanes_sample(chip), source=source)).faults


@pytest.mark.parametrize(("helpers", "body", "fault"), PLANTED.values(), ids=PLANTED)
def test_a_planted_fault_is_the_only_one_found(helpers, body, fault, tmp_path):
    found = faults_of(NPU1, tmp_path, helpers, body)
    assert len(found) == (fault is not None), found
    assert all(re.search(fault, each) for each in found), found


@pytest.mark.parametrize(
    ("body", "fault"),
    [("p[0] = (n & (n - 1)) == 0;", "no llvm.ctpop"), (F32_PRODUCT, "does not link")],
    ids=["power of two", "f32 product"],
)
def test_what_only_npu2_has_is_a_fault_on_npu1(body, fault, chip, tmp_path):
    assert [fault in each for each in faults_of(chip, tmp_path, "", body)] == [True] * (
        chip is NPU1
    )


def test_bfp16_may_not_be_turned_back_into_floats(tmp_path):
    body = """aie::block_vector_input_buffer_stream<bfp16ebs8, 64> blocks((bfp16ebs8 *)p);
    aie::store_v((float *)p, aie::accum<accfloat, 64>(blocks.pop()).to_vector<float>());"""
    assert ["back into floats" in each for each in faults_of(NPU2, tmp_path, "", body)] == [True]


def test_recursion_is_refused(tmp_path):
    walk = "APART void walk(int32_t *p) { if (*p) walk(p + 1), walk(p + 2), *p = 0; }"
    with pytest.raises(RecursionError, match=r"walk.* calls itself"):
        faults_of(NPU1, tmp_path, walk, "walk(p);")


def test_tables_count_as_constants_with_their_padding():
    ir = """%pair = type { i8, ptr }
@first = private constant [5 x i32] zeroinitializer, align 64
@second = private constant [3 x %pair] zeroinitializer, align 64
"""
    assert constant_bytes(ir) == 64 + 3 * 8
