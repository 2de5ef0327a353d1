"""Plans too large to run here, runs that are split, and the catalog."""

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.bench.idle import IdleDevice
from npu_ops.designs.gemm import jobs, plan
from npu_ops.designs.gemm.catalog import OPERATOR
from npu_ops.devices import every_call_on, get_device
from npu_ops.pipeline.compiler import forget_compiled
from tests.gemm.oracle import BF16, assert_product, assert_within, convolved, sample


def planned(chip, function, shapes, dtype, transposed=False, **options):
    idle = IdleDevice(chip)
    with every_call_on(idle):
        first, second = (npu.empty(shape, dtype) for shape in shapes)
        function(first, second.T if transposed else second, **options)
    return idle.last_plan


def traffic(recorded):
    moved = sum(schedule.dram_bytes for schedule in recorded.schedules)
    return moved / (recorded.needed_read_bytes + recorded.needed_write_bytes)


@pytest.mark.parametrize("dtype", OPERATOR.dtypes, ids=str)
def test_the_catalog_lists_exactly_the_programs_that_calls_use(chip, dtype):
    names = ("relu", "soft_relu", "elu", "logistic", "tanh", "sqrt", "gelu")
    chains = [(), *([getattr(npu.post, name)()] for name in names)]
    used = {
        planned(
            *(chip, npu.gemm, [(size, size)] * 2, dtype, transposed),
            precision=precision,
            post_ops=chain,
            out_dtype=dtype,
        ).program
        for size, transposed in ((8, False), (256, False), (256, True))
        for precision in ("highest", "high", "fast")
        for chain in chains
    }
    assert used == set(OPERATOR.programs(chip, dtype))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [BF16, np.int8])
def test_few_rows_read_b_once(chip, dtype, transposed):
    assert traffic(planned(chip, npu.gemm, [(1, 4096), (4096, 4096)], dtype, transposed)) < 1.03


def test_a_convolution_reads_far_less_than_its_im2col_matrix(chip):
    shapes = (8, 56, 56, 64), (64, 64, 3, 3)
    assert traffic(planned(chip, npu.conv2d, shapes, BF16, padding=1, layout="NHWC")) < 3


def test_work_that_could_pass_the_time_out_is_split(chip):
    assert len(planned(chip, npu.gemm, [(4096, 4096)] * 2, np.float32).schedules) > 1


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(jobs, "ROUND_CYCLE_BUDGET", 50_000)
    yield
    forget_compiled()
    plan.plan_gemm.cache_clear()
    plan.plan_convolution.cache_clear()


def test_split_runs_give_the_same_values(device, short_runs):
    random = np.random.default_rng(0)
    a, b = sample(random, (11, 21, 19), BF16), sample(random, (11, 19, 23), BF16)
    with npu.profile(timed=False) as counts:
        assert_product(npu.gemm(a, b, device=device), a, b)
    assert counts.dispatches > 2


def test_a_sum_over_several_jobs_stays_in_one_run(device, device_chip, short_runs):
    shapes = (20, 16, 41, 41), (4, 16, 40, 40)
    recorded = planned(device_chip, npu.conv2d, shapes, BF16)
    assert len(recorded.schedules) > 1
    for schedule in recorded.schedules:
        assert any(not transfer.port.fills for transfer in schedule.transfers())
    x, weight = (sample(np.random.default_rng(1), shape, BF16) for shape in shapes)
    assert_within(npu.conv2d(x, weight, device=device), convolved(x, weight), 1, 1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "flexible-i8-highest-plain",
        "flexible-f32-highest-gelu",
        "flexible-f32-highest-sqrt",
        "square-i8-highest-fused",
        "square-bt-bf16-highest-fused",
    ],
)
def test_known_answers_hold_after_their_run_and_not_before(chip, name):
    simulator = get_device(f"sim:{chip.name}")
    programs = (each for dtype in OPERATOR.dtypes for each in OPERATOR.programs(chip, dtype))
    (program,) = (each for each in programs if each.name == f"gemm-{name}")
    for answer in program.known_answers():
        operands = [npu.asarray(operand, device=simulator.name) for operand in answer.operands]
        assert not answer.holds(operands)
        regions = [simulator.memory.locate(operand) for operand in operands]
        simulator.dispatch(program, answer.schedule, regions, timed=False)
        assert answer.holds(operands)
