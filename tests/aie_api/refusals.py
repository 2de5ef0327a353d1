"""Statements that must not compile. `p` points at int16 elements and `f` at floats."""

import re
from typing import NamedTuple

BOTH = ("npu1", "npu2")


class Refusal(NamedTuple):
    statement: str
    chips: tuple[str, ...] = BOTH


def shorts(elements):
    return f"aie::load_v<{elements}>(p)"


FLOATS = "aie::load_v<16>(f)"
HALVES = "aie::load_v<16>((bfloat16 *)p)"

# The real headers refuse these too, which conformance checks.
REFUSALS = {
    "float16 elements": Refusal("aie::vector<float16, 32> v;"),
    "double elements": Refusal("aie::vector<double, 8> v;"),
    "64 bits": Refusal("aie::vector<int8, 8> v;"),
    "mixed types": Refusal(f"aie::add({shorts(16)}, {FLOATS});"),
    "mixed sizes": Refusal(f"aie::max({shorts(16)}, {shorts(32)});"),
    "scalar of another type": Refusal(f"aie::max({shorts(32)}, 0);"),
    "store of another type": Refusal(f"aie::store_v(f, {shorts(32)});"),
    "mask of another size": Refusal(f"aie::select({shorts(32)}, {shorts(32)}, aie::mask<16>());"),
    "bits of floats": Refusal(f"aie::bit_and({FLOATS}, {FLOATS});"),
    "scalar second in a bit operation": Refusal(f"aie::bit_and({shorts(32)}, int16(1));"),
    "float times bfloat16": Refusal(f"aie::mul({FLOATS}, {HALVES});"),
    "no such call": Refusal(f"aie::gather(p, {shorts(32)});"),
    "wide transpose": Refusal("aie::transpose(aie::load_v<64>(f), 8, 8);"),
    "wide unaligned load": Refusal("aie::load_unaligned_v<128>(p);"),
    "mmul shape": Refusal("aie::mmul<8, 8, 8, int16> m;"),
    "mmul shape of npu1": Refusal("aie::mmul<4, 4, 4, int16, int16, acc64> m;", ("npu2",)),
    "exp2 of npu2": Refusal(f"aie::exp2({FLOATS});", ("npu1",)),
    "bfp16 of npu2": Refusal("aie::block_vector<bfp16ebs8, 64> v;", ("npu1",)),
}


def write_all(folder):
    """One source with a kernel for each refusal, from its second line on."""
    source = folder / "refusals.cc"
    kernels = (
        f"void kernel{index}(int16 *p, float *f) {{ {refusal.statement} }}"
        for index, refusal in enumerate(REFUSALS.values())
    )
    source.write_text("\n".join(["#include <aie_api/aie.hpp>", *kernels, ""]))
    return source


def blamed_in(diagnostics):
    lines = set(map(int, re.findall(r"refusals\.cc:(\d+):\d+", diagnostics)))
    return {name for line, name in enumerate(REFUSALS, start=2) if line in lines}


def expected_for(chip):
    return {name for name, refusal in REFUSALS.items() if chip in refusal.chips}
