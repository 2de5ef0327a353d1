"""Timed cores obey the chip's limits, and each known way to slow a kernel down slows it down."""

from functools import partial

import numpy as np
import pytest

from npu_ops.hardware.chips import CHIPS
from npu_ops.simulator.cost import constants as costs
from npu_ops.simulator.cost.breakdown import format_regions, read_costs, take_regions
from npu_ops.simulator.cost.markers import operation_names
from npu_ops.simulator.cost.timed_cores import find_clang
from tests.aie_api.harness import CoreFaultError, Functions, aligned, timed_compiler

TRIPS = 64


def loop(body, trips=TRIPS, hint="", before="", after=""):
    pointers = "int *o = (int *)out, *a = (int *)x, *b = (int *)y;"
    steps = "++i, o += 16, a += 16, b += 16"
    head = f'{hint} _Pragma("nounroll") for (int i = 0; i < {trips}; {steps})'
    return f"{pointers} {before} {head} {{ {body} }} {after}"


def maxima(count):
    """Each is one instruction of the move slot, and they are independent enough to overlap."""
    steps = "".join(f"v = {'max' if i % 2 else 'min'}(v, w);" for i in range(count))
    return f"auto v = load_v<16>(a), w = load_v<16>(b); {steps} store_v(o, v);"


def products(chains):
    each = f'_Pragma("unroll") for (int k = 0; k < {chains}; ++k)'
    return loop(
        f"{each} sums[k].mac(load_v<64>((int8 *)a), load_v<64>((int8 *)b + 64 * k));",
        before=f"mmul<8, 8, 8, int8> sums[{chains}];",
        after=f"{each} store_v((int8 *)out + 64 * k, sums[k].to_vector<int8>());",
    )


SUM = "store_v(o, add(load_v<16>(a), load_v<16>(b)));"
SCALAR = "for (int i = 0; i < 1024; ++i) ((int *)out)[i] = ((int *)x)[i] {} ((int *)y)[i];"
KERNELS = {
    "sum": loop(SUM),
    "sum_scalar": SCALAR.format("+"),
    "quotient_scalar": SCALAR.format("/"),
    "sum_in_place": loop("store_v(a, add(load_v<16>(a), load_v<16>(b)));"),
    "sum_of_n": loop(SUM, "n"),
    "sum_of_promised_n": loop(SUM, "n", "LOOP_AT_LEAST(16)"),
    "sum_with_branch": loop(f"if (*b > n) {{ {SUM} }}"),
    "two_ways_in": "volatile int *o = (int *)out; if (n & 1) goto second; "
    "first: o[n] = 1; second: o[0] = o[n] / n; if (--n > 0) goto first;",
    "maxima_27": loop(maxima(27)),
    "maxima_28": loop(maxima(28)),
    "maxima_61": loop(maxima(61)),
    "products_1": products(1),
    "products_4": products(4),
    "products_8": products(8),
}


class Cores(Functions):
    def cycles(self, name, n=0):
        self.call(name, [aligned(np.ones(4096, np.int32)) for _ in range(3)], n=n)
        return self.library.take_cycles()

    def hot_loop(self, name, n=0):
        take_regions(self.costs, self.path)
        self.cycles(name, n)
        return take_regions(self.costs, self.path)[0]


@pytest.fixture(scope="module", params=CHIPS)
def cores(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("timed")
    built = Cores(KERNELS, request.param, folder, timed_compiler(), "void *__restrict")
    built.is_npu1 = request.param == "npu1"
    return built


def test_every_operation_of_the_model_has_a_price():
    assert set(operation_names()) == {*costs.OPERATIONS, "float_product"}


def test_a_pipelined_sum_runs_at_the_width_of_the_memory_ports(cores):
    interval = 2 if cores.is_npu1 else 1
    assert cores.hot_loop("sum").interval == interval
    assert TRIPS * interval < cores.cycles("sum") < TRIPS * interval + 30


def test_cycles_follow_the_trips_that_really_run(cores):
    short, long = (cores.cycles("sum_of_promised_n", n) for n in (20, 60))
    assert long - short == 40 * cores.hot_loop("sum").interval


@pytest.mark.parametrize(
    ("name", "bound"),
    [
        ("sum_scalar", "load port A"),
        ("quotient_scalar", "library call (divide)"),
        ("sum_in_place", "a load that may alias a store"),
        ("sum_of_n", "latency, trip count unknown"),
        ("sum_with_branch", "branches"),
    ],
)
def test_slower_ways_to_write_a_sum_are_slower_and_say_why(cores, name, bound):
    n = 0 if name == "sum_with_branch" else TRIPS
    assert cores.cycles(name, n) > 3 * cores.cycles("sum")
    assert cores.hot_loop(name, n).bound == bound


def test_a_loop_past_an_interval_of_27_is_pipelined_loosely_and_past_60_not_at_all(cores):
    assert cores.hot_loop("maxima_27").interval == 27
    assert cores.hot_loop("maxima_28").interval == 35
    longest = cores.hot_loop("maxima_61")
    assert longest.interval > 61 + costs.LOAD_LATENCY
    assert longest.bound.endswith("too long to pipeline")


def test_products_wait_for_their_sums_reach_the_peak_and_then_spill(cores):
    per_product = 2 if cores.is_npu1 else 1
    one, four, eight = (cores.hot_loop(f"products_{chains}") for chains in (1, 4, 8))
    assert one.interval > per_product and one.bound == "a value carried between trips"
    assert four.interval == 4 * per_product
    assert eight.interval > 8 * per_product and "spills" in eight.bound


def test_skipping_products_changes_the_values_and_not_the_cycles(cores, tmp_path):
    chip = "npu1" if cores.is_npu1 else "npu2"
    skipping = partial(timed_compiler(), skip_products=True)
    skipped = Cores({"products_4": products(4)}, chip, tmp_path, skipping, "void *__restrict")
    assert skipped.cycles("products_4") == cores.cycles("products_4")
    arrays = [aligned(np.ones(16384, np.int8)) for _ in range(3)]
    skipped.call("products_4", arrays)
    assert not arrays[0][:256].any()


def test_a_third_bfp16_stream_spills(tmp_path):
    def streams(names):
        stream = "block_vector_input_buffer_stream<bfp16ebs8, 64>"
        return loop(
            "".join(f"sums.mac(sx.pop(), op_transpose(s{name}.pop()));" for name in names),
            trips=16,
            before="mmul<8, 8, 8, bfp16ebs8> sums;"
            + "".join(f"{stream} s{name}((bfp16ebs8 *){name});" for name in ("x", "y", "out")),
            after="store_v((float *)out, sums.to_vector<float>());",
        )

    kernels = {"two": streams(["y"]), "three": streams(["y", "out"])}
    cores = Cores(kernels, "npu2", tmp_path, timed_compiler())
    assert cores.hot_loop("two").slots == "loads 4, multiplier 1"
    assert "store slot" in cores.hot_loop("three").slots


def test_bfp16_tiles_take_the_intervals_that_were_published(tmp_path):
    """Both are 2x2 tiles: mlir-aie's with a bf16 A, and artlite's with eight steps a trip."""
    each = '_Pragma("unroll") for (int k = 0; k < 4; ++k)'

    def tile(next_a, steps):
        stream = "block_vector_input_buffer_stream<bfp16ebs8, 64>"
        return loop(
            f"""_Pragma("GCC unroll 8") for (int step = 0; step < {steps}; ++step) {{
                const block_vector<bfp16ebs8, 64> left[] = {{{next_a}, {next_a}}};
                const block_vector<bfp16ebs8, 64> right[] = {{sy.pop(), sy.pop()}};
                {each} sums[k].mac(left[k / 2], op_transpose(right[k % 2]));
            }}""",
            trips=8,
            before=f"mmul<8, 8, 8, bfp16ebs8> sums[4]; bfloat16 *h = (bfloat16 *)x; "
            f"{stream} sx((bfp16ebs8 *)x), sy((bfp16ebs8 *)y);",
            after=f"{each} store_v((float *)out + 64 * k, sums[k].to_vector<float>());",
        )

    converted = "accum<accfloat, 64>(load_v<64>(h += 64)).to_vector<bfp16ebs8>()"
    kernels = {"mixed": tile(converted, 1), "unrolled": tile("sx.pop()", 8)}
    cores = Cores(kernels, "npu2", tmp_path, timed_compiler())
    assert cores.hot_loop("mixed").interval == 6
    unrolled = cores.hot_loop("unrolled")
    assert "loads 36," in unrolled.slots  # 32 pops and 4 fills
    assert 33 <= unrolled.interval <= 47


def test_a_broken_promise_of_trips_stops_the_core(cores):
    with pytest.raises(CoreFaultError, match="min_iteration_count"):
        cores.cycles("sum_of_promised_n", 15)
    cores.library.take_cycles()


def test_the_breakdown_adds_up_and_names_the_source(cores, tmp_path):
    cores.costs.write(tmp_path)
    take_regions(cores.costs, cores.path)
    total = cores.cycles("sum") + cores.cycles("sum")
    regions = take_regions(read_costs(tmp_path), cores.path)
    assert sum(region.cycles for region in regions) == total
    assert regions[0][:4] == ("sum", "kernels.cc:5", 2, 2 * TRIPS)
    assert "sum kernels.cc:5" in format_regions(regions)


def test_a_cycle_with_two_ways_in_is_counted_with_its_function(cores):
    assert cores.hot_loop("two_ways_in", 9).cycles == cores.cycles("two_ways_in", 9) > 9 * 40


def test_code_size_counts_instructions_and_library_routines(cores):
    sizes = cores.costs.function_bytes
    assert sizes["maxima_28"] >= 28 * costs.INSTRUCTION_BYTES
    assert sizes["sum_of_promised_n"] > sizes["sum_of_n"]  # a pipeline fills and drains
    assert sizes["divide"] == costs.LIBRARY_ROUTINE_BYTES


def test_without_clang_there_is_no_timed_build(monkeypatch, tmp_path):
    monkeypatch.delenv("NPU_OPS_CLANG", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_clang() is None
