from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import npu_ops as npu
from npu_ops.designs.scatter import jobs
from npu_ops.designs.scatter.catalog import DTYPES, scatter_program
from npu_ops.devices import get_device
from npu_ops.hardware.formats import BF16, F16, F32, FLOATS, I8
from npu_ops.pipeline.compiler import forget_compiled
from tests.peer_cases import peer_cases
from tests.scatter.oracle import (
    REDUCTIONS,
    assert_same,
    assert_same_but_flushed,
    expected,
    extremes,
    is_float,
    random_values,
    range_ends,
    with_extremes,
)

VARIANTS = ("sparse", "dense")


@pytest.mark.parametrize("case", peer_cases("acl_scatter"))
def test_arm_compute_library_cases(case, device):
    rng = np.random.default_rng(0)
    low, high = case["index_range"] or (0, 2)
    indices = rng.integers(low, high + 1, case["indices_shape"]).astype(case["indices_dtype"])
    for dtype in case["dtypes"]:
        data = random_values(rng, case["data_shape"], dtype)
        updates = random_values(rng, case["updates_shape"], case["updates_dtype"] or dtype)
        if case["zero_init"]:
            data = np.zeros_like(data)
        for reduction in case["reductions"]:
            if not case["valid"]:
                with pytest.raises((TypeError, ValueError), match=r"^scatter_nd: "):
                    npu.scatter_nd(data, indices, updates, reduction, device=device)
                continue
            for in_place in case["inplace"]:
                out = data.copy() if in_place else None
                given_data = data.shape if case["zero_init"] else out if in_place else data
                result = npu.scatter_nd(
                    given_data, indices, updates, reduction, mode="drop", out=out, device=device
                )
                assert_same(result, expected(data, indices, updates, reduction, "drop"), reduction)


def test_tuple_length_is_the_last_axis_of_indices(device):
    result = npu.scatter_nd(np.zeros((2, 3), F32), [[0, 1], [1, 2]], [5, 7], device=device)
    assert result.tolist() == [[0, 5, 0], [0, 0, 7]]


@pytest.mark.parametrize("variant", VARIANTS)
def test_repeated_indices_do_not_race(device, variant):
    indices = [[0], [1], [0], [0]]
    result = npu.scatter_nd(
        np.zeros(3, F32), indices, [1, 2, 3, 4], "add", device=device, variant=variant
    )
    assert result.tolist() == [8, 2, 0]


@pytest.mark.parametrize(("dtype", "start"), [(F16, 2048), (BF16, 256), (F32, 2**24)])
def test_floats_round_after_each_update(device, dtype, start):
    data, ones = np.array([start], dtype), np.ones(2, dtype)
    assert npu.scatter_nd(data, [[0], [0]], ones, "add", device=device)[0] == start


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_reduction_on_edge_values_and_random_bits(device, dtype):
    rng = np.random.default_rng(1)
    edges = np.concatenate([extremes(dtype), *([range_ends(dtype)] if is_float(dtype) else [])])
    old, new = (
        np.concatenate(
            (
                paired.ravel(),
                np.frombuffer(rng.bytes(4000 * dtype.itemsize), dtype),
                random_values(rng, 2000, dtype),
            )
        )[None]
        for paired in np.meshgrid(edges, edges)
    )
    if is_float(dtype):
        # What fmax makes of a signalling NaN depends on the C library.
        with np.errstate(invalid="ignore"):
            for values in (old, new):
                values[np.isnan(values)] = np.copysign(np.nan, values[np.isnan(values)].astype(F32))
    for reduction in REDUCTIONS:
        result = npu.scatter_nd(old, [[0]], new, reduction, device=device)
        assert_same_but_flushed(result, expected(old, [[0]], new, reduction), reduction)


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
@pytest.mark.parametrize("reduction", ["add", "mul"])
def test_every_16_bit_float_takes_part_in_sums_and_products(device, dtype, reduction):
    bits = np.arange(2**16, dtype=np.uint16)
    others = (bits, bits ^ 0x8000, bits + 0x8001, np.random.default_rng(6).permutation(bits))
    old, new = np.tile(bits, (4, 1)).view(dtype), np.stack(others).view(dtype)
    indices = np.arange(4)[:, None]
    result = npu.scatter_nd(old, indices, new, reduction, device=device)
    assert_same_but_flushed(result, expected(old, indices, new, reduction), reduction)


@st.composite
def scatters(draw):
    shape = draw(array_shapes(min_dims=0, max_dims=4, max_side=7))
    axes = draw(st.integers(0, len(shape)))
    batch = draw(array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=6))
    dtype = draw(st.sampled_from(DTYPES))
    mode = draw(st.sampled_from(["raise", "drop"]))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    sizes = np.array(shape[:axes], int) + (mode == "drop")
    indices = rng.integers(-sizes, sizes, (*batch, axes))
    indices = indices.astype(draw(st.sampled_from([np.int8, np.int32, np.int64])))
    updates = with_extremes(rng, batch + shape[axes:], dtype)
    return with_extremes(rng, shape, dtype), indices, updates, mode


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("in_place", [False, True])
@given(scatter=scatters(), reduction=st.sampled_from(REDUCTIONS), resident=st.booleans())
def test_agrees_with_ufunc_at(device, variant, in_place, scatter, reduction, resident):
    data, indices, updates, mode = scatter
    table = npu.asarray(data, device=device) if resident else data.copy()
    out = table if in_place else None
    result = npu.scatter_nd(
        table, indices, updates, reduction, mode=mode, out=out, device=device, variant=variant
    )
    assert_same(result, expected(data, indices, updates, reduction, mode), reduction)
    assert_same(table, result if in_place else data)


# Rows, their width, the updates and the type. Each reaches another way of cutting the work.
LAYOUTS = {
    "bytes that share words": (70_001, 1, 30_000, np.int8),
    "odd rows": (9_000, 9, 5_000, np.uint8),
    "odd rows of halves": (300, 333, 500, np.int16),
    "many updates to few rows": (3, 70, 4_000, np.int32),
    "many short runs": (40_000, 2, 3_000, np.int32),
    "rows across objects": (200, 700, 150, np.int32),
    "rows of whole objects": (60, 5_120, 20, np.uint32),
    "rows wider than a core": (5, 30_001, 7, np.int32),
    "odd rows wider than a core": (6, 110_003, 5, np.int8),
    "odd rows that take a command for each update": (90, 5_003, 70, np.int8),
    "long odd rows with too many updates for that": (3, 20_001, 40, np.int8),
    "long gaps": (3_000, 100, 4, np.int32),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("repeats", [False, True])
def test_work_that_spans_objects_windows_and_lanes(device, layout, variant, repeats):
    rows, width, count, dtype = layout
    rng = np.random.default_rng(2)
    indices = rng.choice(rows, count if repeats else min(count, rows - 1), replace=repeats)[:, None]
    data = random_values(rng, (rows, width), dtype)
    updates = random_values(rng, (len(indices), width), dtype)
    table = npu.asarray(data, device=device)
    for reduction, out in (("sub", None), ("update", table)):
        result = npu.scatter_nd(
            table, indices, updates, reduction, out=out, device=device, variant=variant
        )
        assert_same(result, expected(data, indices, updates, reduction))


@pytest.mark.parametrize("dtype", [*FLOATS, I8], ids=str)
def test_known_answers_hold_after_their_run_and_not_before(device, device_chip, dtype):
    target, program = get_device(device), scatter_program(device_chip, dtype)
    for schedule, operands, holds in program.known_answers():
        arrays = [npu.asarray(operand, device=device) for operand in operands]
        assert not holds(arrays)
        target.dispatch(program, schedule, list(map(target.memory.locate, arrays)), timed=False)
        assert holds(arrays)


@pytest.mark.parametrize("width", [5, 64, 1031, 9000])
@pytest.mark.parametrize("reduction", ["update", "add"])
def test_evenly_spaced_rows_at_changing_positions(device, width, reduction):
    rng = np.random.default_rng(7)
    wanted = random_values(rng, (40, 8, width), np.int16)
    cache = npu.asarray(wanted, device=device)
    # Two sequences at different positions. The second call has the first one's plan.
    for positions in ((0, 3), (4, 7), (1, 6)):
        indices = np.column_stack((np.arange(40), np.repeat(positions, 20)))
        updates = random_values(rng, (40, width), np.int16)
        npu.scatter_nd(cache, indices, updates, reduction, out=cache, device=device)
        wanted = expected(wanted, indices, updates, reduction)
        assert_same(cache, wanted)


def test_a_window_is_not_loaded_over_one_that_has_yet_to_leave(device):
    # Long runs with few updates: one object holds the end of a window, all its updates and the
    # start of the next. Longer gaps end the runs, so that windows start anywhere in an object.
    rng = np.random.default_rng(8)
    gaps = np.where(rng.random(12_000) < 0.003, 5000, rng.integers(1, 200, 12_000))
    indices = gaps.cumsum()[:, None]
    data = random_values(rng, indices.max() + 1, np.int32)
    updates = random_values(rng, len(indices), np.int32)
    table = npu.asarray(data, device=device)
    npu.scatter_nd(table, indices, updates, "add", out=table, device=device, variant="dense")
    assert_same(table, expected(data, indices, updates, "add"))


def test_wide_rows_of_which_a_few_repeat(device):
    rng = np.random.default_rng(5)
    indices = np.array([*rng.permutation(50)[:40], 7, 8, 7, 7])[:, None]
    data, updates = random_values(rng, (50, 3000), F32), random_values(rng, (44, 3000), F32)
    table = npu.asarray(data, device=device)
    npu.scatter_nd(table, indices, updates, "add", out=table, device=device)
    assert_same(table, expected(data, indices, updates, "add"))


def test_a_million_adds_with_zipf_indices(device):
    rng = np.random.default_rng(3)
    data = np.zeros(100_000, F32)
    indices = (rng.zipf(1.2, (1_000_000, 1)) - 1) % len(data)
    updates = rng.standard_normal(len(indices), F32)
    with npu.profile(timed=False) as counts:
        result = npu.scatter_nd(data, indices, updates, "add", device=device)
    assert_same(result, expected(data, indices, updates, "add"))
    assert (counts.variants, counts.dispatches) == ({"dense"}, 1)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_row_with_too_many_updates_for_one_job_keeps_their_order(device, variant, monkeypatch):
    monkeypatch.setattr("npu_ops.designs.scatter.partition._MOST_JOB_CYCLES", 4000)
    forget_compiled()
    rng = np.random.default_rng(4)
    data, updates = random_values(rng, (9, 5), F32), random_values(rng, (500, 5), F32)
    indices = rng.choice([0, 3, 3, 3, 8], (500, 1))
    table = npu.asarray(data, device=device)
    with patch.object(jobs, "lane_schedules", wraps=jobs.lane_schedules) as schedules:
        result = npu.scatter_nd(table, indices, updates, "add", device=device, variant=variant)
    _, _, *rounds = schedules.call_args_list[0].args
    assert len(rounds) > 2
    assert_same(result, expected(data, indices, updates, "add"))


@pytest.mark.parametrize("in_place", [False, True])
def test_rows_that_are_planned_in_parts_may_share_words(device, in_place, monkeypatch):
    monkeypatch.setattr("npu_ops.designs.scatter.jobs._ROWS_AT_ONCE", 50)
    rng = np.random.default_rng(5)
    data, updates = random_values(rng, (301, 3), I8), random_values(rng, (600, 3), I8)
    indices = rng.integers(0, len(data), (600, 1))
    table = npu.asarray(data, device=device)
    options = {"out": table if in_place else None, "device": device, "variant": "dense"}
    result = npu.scatter_nd(table, indices, updates, "add", **options)
    assert_same(result, expected(data, indices, updates, "add"))
