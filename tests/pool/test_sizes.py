"""Shapes and windows that do not fit a core, and what a call costs."""

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.bench.idle import IdleDevice
from npu_ops.designs.pool import levels, strips
from npu_ops.designs.pool.catalog import OPERATOR
from npu_ops.devices import every_call_on
from npu_ops.limits import MAX_TENSOR_BYTES, MAX_WINDOW
from npu_ops.operators.pooling import lowering as pooling_lowering
from npu_ops.pipeline.graph import Graph
from tests.pool.oracle import BF16, DTYPES, F16, F32, I8, U8, check, random_image, run

NHWC, INDICES = {"layout": "NHWC"}, {"return_indices": True}
NO_PAD = {"count_include_pad": False}

HARD_CALLS = {
    "wide-row": ("max", F32, (1, 5, 40_001), (3, 2, 1), {}),
    "wide-odd-row": ("avg", I8, (2, 4, 70_001), (3, 1, 1), NO_PAD),
    "wide-row-indices": ("max", F16, (1, 4, 20_001), (2,), INDICES),
    "signal": ("avg", BF16, (1, 1, 300_001), ((1, 5), (1, 2), (0, 2)), NO_PAD),
    "4096-channels": ("avg", F32, (2, 4096, 7, 7), (3, 2, 1), NHWC),
    "4097-channels": ("max", U8, (1, 4097, 6, 7), (3, 1, 1), NHWC),
    "4096-channels-global": ("avg", BF16, (2, 4096, 7, 7), (), NHWC),
    "resnet-stem": ("max", BF16, (1, 64, 112, 112), (3, 2, 1), NHWC),
    "global-max-plane": ("max", F16, (1, 2048, 2048), (), {}),
    "global-avg-plane": ("avg", F32, (1, 2048, 2048), (), {}),
    "global-odd-photo": ("avg", U8, (3, 999, 1001), (), NHWC),
    "global-indices": ("max", F32, (1, 3, 30_000), ((3, 30_000),), INDICES),
    "tall-window": ("max", I8, (2, 700, 301), ((500, 2), (50, 1), 3), {}),
    "long-window": ("avg", U8, (1, 2, 60_000), ((2, 20_000), 999, (0, 5)), NO_PAD),
    "wide-apart": ("max", F32, (2, 2, 30_000), ((1, 9001), (1, 9500)), {}),
    "far-taps": ("max", F32, (1, 900, 9000), (2, 37, 1, (800, 8000)), INDICES),
    "long-stride": ("max", U8, (2, 30, 150_001), (2, (20, 50_000)), {}),
    "all-padding": ("max", I8, (1, 1, 1), (1, 1, (3, 30_000)), INDICES),
    "many-divisors": ("avg", U8, (3, 300, 3), ((201, 1), 1, (100, 0)), NO_PAD),
    "more-divisors-than-a-table": ("avg", U8, (3, 700, 3), ((601, 1), 1, (300, 0)), NO_PAD),
    "rows-past-4-mib": ("max", F32, (2, 3, 1_100_001), (2, 1, 1), INDICES),
    "pixels-past-4-mib": ("avg", F32, (1, 1_100_000, 2, 2), ((2, 1), 1), NHWC),
    "many-strips-of-indices": ("max", U8, (3, 2, 300_000), ((1, 2),), INDICES),
    "padded-partials": ("max", I8, (1, 200, 9), ((70, 3), 1, (80, 5)), INDICES),
    "strips-that-end-inside-a-word": ("max", U8, (1, 13, 1, 9001), ((1, 1), (1, 2), 1), NHWC),
    "divisors-fill-the-edge-strips": ("avg", F32, (6, 1, 18_277), ((2, 99), 1, (1, 9)), NO_PAD),
    "largest-window": ("avg", I8, (2, 5, 5), (MAX_WINDOW, MAX_WINDOW // 2, MAX_WINDOW), {}),
    "largest-max-window": ("max", F32, (2, 5, 5), (MAX_WINDOW, MAX_WINDOW - 2, MAX_WINDOW), {}),
}


@pytest.mark.parametrize("name", HARD_CALLS)
def test_hard_call(name, device):
    kind, dtype, shape, window, options = HARD_CALLS[name]
    check(kind, random_image(shape, dtype), *window, device=device, **options)


@pytest.mark.parametrize(
    ("dtype", "shape", "layout"),
    [
        (F32, (1, 1, 1400, 1501), "NCHW"),
        (F32, (1, 1, 3000, 4001), "NCHW"),
        (F32, (1, 1, 16, 131_072), "NCHW"),
        (F16, (1, 3, 1201, 1201), "NCHW"),
        (U8, (700, 16, 27, 27), "NCHW"),
        (U8, (56, 3, 224, 223), "NHWC"),
        (F32, (3, 64, 112, 112), "NHWC"),
        (BF16, (6, 4096, 14, 14), "NHWC"),
    ],
    ids=str,
)
@pytest.mark.parametrize(("kind", "window"), [("max", (3, 2, 1)), ("avg", (3, 1, 1))])
def test_traffic_is_input_plus_output_on_every_lane(kind, window, dtype, shape, layout, chip):
    n, c, h, w = shape
    x = npu.empty(shape if layout == "NCHW" else (n, h, w, c), dtype, device=f"sim:{chip.name}")
    x[...] = 1
    with npu.profile(timed=False) as profile:
        result = getattr(npu, f"{kind}_pool2d")(
            x, *window, layout=layout, device=f"sim:{chip.name}"
        )
    assert profile.dram_bytes <= 1.1 * (x.nbytes + result.nbytes)
    assert (profile.host_bytes, profile.copied_bytes, profile.dispatches) == (0, 0, 1)
    assert profile.cores == chip.cores


def test_indices_count_the_rows_that_a_1x1_window_steps_over(device):
    check("max", random_image((3, 9, 40), F32), 1, 2, return_indices=True, device=device)


def test_one_plane_is_shared_and_merged_in_one_run(device, device_chip):
    profile, _ = check("avg", random_image((1, 1024, 1024), F32), device=device)
    assert (profile.cores, profile.dispatches) == (device_chip.cores, 1)


def test_repacking_odd_strips_counts_as_host_work(device):
    x = npu.asarray(random_image((1, 4, 30_001), U8), device=device)
    profile, values = check("max", x, 3, 1, 1, device=device)
    # Strips overlap by two columns.
    assert 1 <= profile.host_bytes / (x.nbytes + values.nbytes) < 1.01


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_twenty_shapes_share_their_programs(dtype, device, device_chip):
    with npu.profile(timed=False) as profile:
        for n in range(1, 21):
            x = np.ones((n, 3 * n, 7 * n + 2), dtype)
            npu.max_pool2d(x, 1 + n % 3, device=device)
            npu.avg_pool2d(x, n, device=device)
    assert len(profile.programs) <= 3
    assert profile.programs <= {each.name for each in OPERATOR.programs(device_chip, dtype)}


def test_short_pixels_stay_whole_because_dram_is_slow_on_short_runs(device, device_chip):
    call = "avg", random_image((1, 36, 130, 256), BF16), 7, 2, 3
    check(*call, **NHWC, device=device)
    idle = IdleDevice(device_chip)
    with every_call_on(idle):
        run(*call, **NHWC)
    assert "by 36 channels" in idle.last_plan.tiling


def compiled(chip, shape, dtype, *window):
    """Nothing touches the array's memory."""
    graph = Graph()
    with graph.tracing():
        npu.max_pool2d(np.empty(shape, dtype), *window, layout="NCHW")
    return graph.compile(chip=chip)


def test_rows_past_the_longest_stride_take_few_transfers(chip):
    (plan,) = compiled(chip, (1, 4, 20_000_000), F32, 3, 1, 1).plans
    assert sum(len([*schedule.transfers()]) for schedule in plan.schedules) < 300


def test_the_largest_tensor_may_be_repacked_with_its_overlaps(chip):
    executable = compiled(chip, (1, 2, MAX_TENSOR_BYTES // 2), U8, 2, 1)
    assert MAX_TENSOR_BYTES / 3 < max(executable.sizes.values()) <= MAX_TENSOR_BYTES


def test_a_window_may_cover_most_of_a_huge_plane(chip):
    executable = compiled(chip, (1, 40_000, 40_000), U8, (39_990, 39_990), 1)
    assert max(executable.sizes.values()) <= MAX_TENSOR_BYTES


def test_a_call_whose_scratch_no_parts_can_shrink_is_refused(chip, monkeypatch):
    """Four bytes of results are one word, which two parts cannot share."""
    for module in (levels, pooling_lowering):
        monkeypatch.setattr(module, "MAX_TENSOR_BYTES", 60_004)
    refusal = compiled(chip, (1, 500, 110), U8, (125, 106), (125, 20), (62, 53), (2, 1))
    assert "the window's scratch in bytes" in refusal.reason


@pytest.mark.parametrize(
    ("kind", "shape", "options"),
    [("avg", (1, 901, 101), NO_PAD), ("avg", (11, 151, 52), {}), ("max", (7, 90, 31), INDICES)],
    ids=str,
)
def test_a_call_with_too_much_scratch_goes_in_parts(kind, shape, options, device, monkeypatch):
    for module in (levels, pooling_lowering):
        monkeypatch.setattr(module, "MAX_TENSOR_BYTES", 100_004)
    check(kind, random_image(shape, U8), (67, 3), 1, (30, 1), device=device, **options)


@pytest.mark.parametrize(
    ("kind", "shape", "window", "options"),
    [
        ("max", (1, 700, 61), ((233, 3), (233, 2), (116, 1)), INDICES),
        ("max", (1, 70, 1003), ((67, 3), 1, (30, 1)), INDICES),
        ("avg", (1, 70, 1003), ((67, 5), (1, 2), (30, 2)), NO_PAD),
        ("max", (1, 301, 303), ((297, 290), 1), INDICES),
        ("avg", (1, 70, 1301), ((69, 1290), (1, 3), (2, 5)), NO_PAD),
        ("max", (1, 1500, 61), ((1490, 40), (1, 2)), INDICES),
    ],
    ids=str,
)
def test_a_part_of_one_plane_copies_only_what_it_reads(
    kind, shape, window, options, device, monkeypatch
):
    for module in (levels, pooling_lowering):
        monkeypatch.setattr(module, "MAX_TENSOR_BYTES", 100_004)
    check(kind, random_image(shape, U8), *window, device=device, **options)


def test_strips_that_pass_one_buffer_are_repacked_in_parts(device, monkeypatch):
    monkeypatch.setattr(strips, "_GROUP_BYTES", 50_000)
    monkeypatch.setattr(pooling_lowering, "MAX_TENSOR_BYTES", 200_004)
    profile, _ = check("max", random_image((1, 4, 50_001), U8), 3, 1, 1, device=device)
    assert profile.copied_bytes > 200_004
