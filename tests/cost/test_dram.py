"""Access patterns cost what they were measured to cost, in artlite's probe and in amd/IRON.

Rates that DRAM's total bounds are compared as shares of a plain stream's, as machines differ in it.
"""

from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.rates import dram_cycles
from npu_ops.simulator import foreign
from npu_ops.simulator.context import HostBuffer
from tests.aie_api.harness import timed_compiler
from tests.simulator.sketch import Sketch

KIB, MIB = 2**10, 2**20
NPU2_CYCLES_PER_NS = 1.76
CHANNELS, ROWS, PASSES = 16, 64, 16
SMALL, HUGE = 4 * KIB, 2 * MIB


@cache
def rows(row_bytes, pitch_bytes, *, reads=True, page_bytes=HUGE, step_bytes=4 * KIB, count=ROWS):
    """Each shim channel moves `count` rows, then the same rows `step_bytes` on, and so forth."""
    sketch = Sketch()
    row, pitch, step = row_bytes // 4, pitch_bytes // 4, step_bytes // 4
    for channel in range(CHANNELS):
        ends = [(channel // 2, 0), (channel // 2, 2 + channel % 2)]
        sketch.fifo(f"in{channel}", ends, f"{16 * row}xi32")
        if not reads:
            sketch.fifo(f"out{channel}", ends[::-1], f"{16 * row}xi32")
        name = f"in{channel}" if reads else f"out{channel}"

        def pass_object(b, _, name=name):
            b.acquire(name, produces=not reads)
            b.release(name, produces=not reads)

        def body(b, channel=channel, pass_object=pass_object):
            b.loop(PASSES * count // 16, pass_object)
            if not reads:
                b.acquire(f"in{channel}")  # Nothing comes, so the core stops here.

        sketch.core(ends[1], body)
    pattern = {"sizes": (1, PASSES, count, row), "strides": (0, step, pitch, 1)}
    words = PASSES * count * row

    def steps(b, *buffers):
        way = "in" if reads else "out"
        tasks = [
            b.task(f"{way}{n}", each, words, True, **pattern) for n, each in enumerate(buffers)
        ]
        for task in tasks:
            b.op("aiex.dma_await_task", [task])

    sketch.sequence([f"{count * pitch + PASSES * step}xi32"] * CHANNELS, steps)
    with patch.object(foreign, "HostBuffer", partial(HostBuffer, page_bytes=page_bytes)):
        busy_us = sketch.loaded().time(None, foreign.Kernels()).busy_us
    return CHANNELS * 4 * words / busy_us["DRAM"] / 1000, busy_us


def cause(busy_us):
    return max(("short runs", "aliased channels", "page misses"), key=busy_us.get)


@pytest.mark.parametrize(
    ("row_bytes", "strix_point", "krackan_point"),
    [(256, 12.5 / 53.2, 28.6 / 97.8), (512, 25.1 / 53.2, 55.9 / 97.8)],
)
def test_rows_a_multiple_of_4_kib_apart_share_channels(row_bytes, strix_point, krackan_point):
    gb_s, busy_us = rows(row_bytes, 64 * KIB)
    assert strix_point < gb_s / 50 < krackan_point
    assert cause(busy_us) == "aliased channels"


@pytest.mark.parametrize(
    ("row_bytes", "pitch_bytes", "measured"), [(1024, 64 * KIB, 95.6), (256, 64 * KIB + 256, 89.6)]
)
def test_longer_rows_or_a_skewed_pitch_read_nearly_like_a_stream(row_bytes, pitch_bytes, measured):
    assert rows(row_bytes, pitch_bytes)[0] / 50 == pytest.approx(measured / 97.8, rel=0.02)


@pytest.mark.parametrize(("row_bytes", "pitch_bytes"), [(128, 320), (1024, 1280), (100, 260)])
def test_the_planners_estimate_agrees(row_bytes, pitch_bytes):
    estimate = NPU2_CYCLES_PER_NS * row_bytes / dram_cycles(NPU2, row_bytes, row_bytes)
    assert estimate == pytest.approx(rows(row_bytes, pitch_bytes)[0], rel=0.05)


def test_runs_of_16_bytes_read_at_10_gb_s():
    gb_s, busy_us = rows(16, 320, step_bytes=16)
    assert gb_s == pytest.approx(10, rel=0.1)
    assert cause(busy_us) == "short runs"


def test_writing_parts_of_lines_costs_between_what_two_machines_lose():
    whole, partial_lines = (
        rows(row, 16 * row + row, reads=False, step_bytes=row)[0] for row in (128, 132)
    )
    assert whole / 31 == pytest.approx(73.2 / 87.2, rel=0.01)
    assert 15.6 / 73.2 < partial_lines / whole < 41.4 / 57.2


@pytest.mark.parametrize(
    ("reads", "row_bytes", "measured"), [(True, 256, 29.3), (False, 128, 12.2)]
)
def test_rows_on_small_pages_of_their_own_wait_for_translations(reads, row_bytes, measured):
    gb_s, busy_us = rows(row_bytes, 64 * KIB + row_bytes, reads=reads, page_bytes=SMALL)
    assert gb_s == pytest.approx(measured, rel=0.03)
    assert cause(busy_us) == "page misses"


def test_a_few_small_pages_that_are_visited_again_cost_next_to_nothing():
    gb_s, _ = rows(256, 64 * KIB + 256, page_bytes=SMALL, step_bytes=64, count=16)
    assert gb_s > 42


def test_a_time_depends_on_an_offset_in_a_buffer_and_not_on_where_the_buffer_lies():
    timed_compiler()

    def lost_us(first):
        x = npu.empty((64, 64, 64), np.float32, device="sim:npu2")
        out = npu.empty(first + x.size, np.float32, device="sim:npu2")[first:].reshape(x.shape)
        with npu.profile() as p:
            npu.max_pool2d(x, 1, out=out, layout="NCHW", device="sim:npu2")
        kept.extend((x, out, np.empty(1000 * len(kept) + 4, np.uint8)))
        return p.busy_us["short runs"]

    kept = []
    assert lost_us(0) == lost_us(0) == lost_us(0) < lost_us(1)
