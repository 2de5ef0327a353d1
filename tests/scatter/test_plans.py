"""What a scatter costs, read from the plans that a call makes. Nothing here runs."""

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.bench.idle import IdleDevice
from npu_ops.designs.lanes import lanes
from npu_ops.designs.scatter.catalog import DTYPES
from npu_ops.devices import every_call_on
from npu_ops.hardware.chips import RUN_CYCLE_BUDGET, RUN_TRANSFER_BUDGET
from npu_ops.hardware.formats import BF16, F16, F32, I8
from npu_ops.hardware.schedule import Wait
from tests.scatter.oracle import REDUCTIONS

# The table is the first operand of a run.
TABLE = 1


@pytest.fixture
def idle(chip):
    idle = IdleDevice(chip)
    with every_call_on(idle):
        yield idle


def in_place(table, rows, reduction, **options):
    """The counts for a scatter of whole rows."""
    updates = npu.empty((len(rows), *table.shape[1:]), table.dtype)
    with npu.profile(timed=False) as counts:
        npu.scatter_nd(table, np.asarray(rows)[:, None], updates, reduction, out=table, **options)
    return counts


def schedules(idle):
    return idle.last_plan.schedules


@pytest.mark.parametrize("dtype", [F32, BF16, I8], ids=str)
def test_traffic_follows_the_updates(idle, dtype):
    table = npu.empty((50_000, 768), dtype)
    rows = np.random.default_rng(0).integers(0, len(table), 512)
    assert len(set(rows)) < len(rows)
    for reduction, times in (("update", 2.5), ("add", 4)):
        counts = in_place(table, rows, reduction)
        moved = counts.dram_bytes + counts.copied_bytes + counts.host_bytes
        assert moved <= times * len(rows) * table[0].nbytes


@pytest.mark.parametrize("make", [npu.empty, np.zeros])
def test_cost_in_place_does_not_depend_on_the_table(idle, make):
    small, large = (
        in_place(make((rows, 256), F32), range(0, 1000, 20), "add") for rows in (2**10, 2**15)
    )
    assert small == large
    assert small.copied_bytes <= 2 * 50 * 1024


@pytest.mark.parametrize(
    ("reduction", "width", "repeats", "most"),
    [("update", 768, 0, 4.5), ("add", 768, 0, 8.3), ("add", 768, 5, 8.3), ("add", 5120, 5, 9.7)],
)
def test_instructions_for_a_run_of_rows(idle, reduction, width, repeats, most):
    rows = 2 * np.random.default_rng(1).permutation(512)
    rows[:repeats] = rows[-1]
    counts = in_place(npu.empty((1024, width), F32), rows, reduction, variant="sparse")
    (schedule,) = schedules(idle)
    # A transfer is a descriptor, its address and a push. A wait is a token and a sync.
    instructions = sum(2 if isinstance(step, Wait) else 3 for step in schedule.steps)
    assert instructions <= most * len(rows)
    assert counts.host_bytes <= repeats * 50 * 1024


@pytest.mark.parametrize("variant", ["sparse", "dense"])
@pytest.mark.parametrize("width", [1, 3, 6, 1001, 70_001])
def test_a_word_is_read_once_and_written_once_by_one_lane(idle, variant, width):
    table = npu.empty((700_010 // width, width), I8)
    rows = np.random.default_rng(2).integers(0, len(table), min(len(table), 3000))
    rows[0] = 0  # The run's operand starts at the first addressed row.
    in_place(table, rows, "add", variant=variant)
    visits = {fills: np.zeros((2, table.size // 4 + 1), int) for fills in (True, False)}
    for schedule in schedules(idle):
        for port, buffer, pattern in schedule.transfers():
            if buffer == TABLE:
                steps = np.tensordot(pattern.strides, np.indices(pattern.sizes), 1)
                words = pattern.offset + steps.ravel()
                visits[port.fills][0, words] += 1
                visits[port.fills][1, words] = 2 * port.column + port.channel
    assert np.array_equal(visits[True], visits[False])
    addressed = np.zeros(visits[True].shape[1], int)
    addressed[(rows[:, None] * width + np.arange(width)) // 4] = 1
    visited = visits[True][0]
    assert np.array_equal(visited if variant == "sparse" else visited * addressed, addressed)
    assert visited.max() == 1


def test_long_rows_of_odd_bytes_are_read_where_they_lie(idle):
    rows = 2 * np.random.default_rng(5).permutation(100)
    assert in_place(npu.empty((200, 21_001), I8), rows, "add").host_bytes == 0


def test_steps_of_a_kv_cache_share_a_plan_of_a_few_transfers(idle):
    cache = npu.empty((32 * 1024, 128), F16)
    plans = set()
    for position in (5, 6, 1023):
        in_place(cache, np.arange(32) * 1024 + position, "update")
        plans.add(idle.last_plan)
    assert len(plans) == 1
    assert len(list(schedules(idle)[0].transfers())) <= 8


def test_a_large_plan_is_kept_only_once_its_indices_come_again(idle, chip):
    table, plans = npu.empty((5000, 768), F32), []
    rows = np.random.default_rng(chip.columns).permutation(4000)[:300]
    for shift in range(3):
        in_place(table, rows + shift, "add")
        plans.append(idle.last_plan)
    assert plans[0] is not plans[1] is plans[2]


def test_sparse_cannot_be_forced_on_more_runs_than_it_can_plan(idle):
    rows = 2 * np.arange(2**20 + 1)
    with pytest.raises(ValueError, match="at most 1,048,576 runs of rows, not 1,048,577"):
        in_place(npu.empty(2 * len(rows), F32), rows, "add", variant="sparse")


def test_adjacent_rows_share_a_command(idle):
    in_place(npu.empty(100_000, F32), range(20_000, 70_000), "add")
    assert len(schedules(idle)[0].parameters) < 2000


def test_dense_streams_data_once_and_balances_the_lanes(idle, chip):
    data = npu.empty(2**22, F32)
    # The destinations crowd into one sixteenth of the table.
    indices = np.random.default_rng(3).integers(0, 2**18, (500_000, 1))
    with npu.profile(timed=False) as counts:
        npu.scatter_nd(data, indices, npu.empty(len(indices), F32), "add")
    assert (counts.variants, counts.copied_bytes) == ({"dense"}, 0)
    hit = np.bincount(indices[:, 0], minlength=len(data)) > 0
    # The table both ways, the updates, and at most two words that name each destination.
    needed = 2 * data.nbytes + 4 * len(indices)
    assert needed <= counts.dram_bytes < 1.02 * (needed + 8 * hit.sum())
    owned = dict.fromkeys((lane.result for lane in lanes(chip)), 0)
    for port, buffer, pattern in schedules(idle)[0].transfers():
        if buffer == TABLE:
            owned[port] += hit[pattern.offset : pattern.end].sum()
    assert max(owned.values()) < 1.5 * hit.sum() / len(owned)


@pytest.mark.parametrize(("width", "count"), [(1, 2_000_000), (2048, 8_000)])
def test_one_index_throughout_stays_within_the_budgets(idle, width, count):
    in_place(npu.empty((4, width), F16), np.full(count, 2), "mul")
    assert max(schedule.cycles for schedule in schedules(idle)) <= RUN_CYCLE_BUDGET
    assert sum(len(schedule.steps) for schedule in schedules(idle)) < 500


def test_a_forced_sparse_scatter_is_split_into_runs(idle):
    rows = 2 * np.random.default_rng(4).permutation(35_000)
    in_place(npu.empty(70_000, F32), rows, "add", variant="sparse")
    transfers = [len(list(schedule.transfers())) for schedule in schedules(idle)]
    assert max(transfers) <= RUN_TRANSFER_BUDGET < sum(transfers)


def test_shapes_reductions_and_integer_types_share_programs(idle):
    programs = set()
    for dtype in DTYPES:
        for width, reduction in enumerate(REDUCTIONS, 1):
            programs |= in_place(npu.empty((9, width), dtype), [1, 5, 1], reduction).programs
    assert programs == {"scatter-int", "scatter-f32", "scatter-f16", "scatter-bf16"}
