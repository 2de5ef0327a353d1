"""Plans too large to run here, runs that are split, any tiling, and the catalog."""

from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops import post
from npu_ops.bench.idle import IdleDevice
from npu_ops.designs.gemm.catalog import OPERATOR
from npu_ops.designs.gemm.commands import control, matrix
from npu_ops.designs.gemm.commands.encoding import COMMANDS
from npu_ops.designs.gemm.commands.lists import Commands
from npu_ops.designs.gemm.kernels import PRECISIONS, Family, kernel_for
from npu_ops.designs.gemm.known_answers import known_answers
from npu_ops.designs.gemm.products import tile_commands, tiling
from npu_ops.designs.gemm.products.estimates import Estimator
from npu_ops.devices import every_call_on, get_device
from npu_ops.pipeline.compiler import forget_compiled
from npu_ops.runtime import budget
from tests.gemm.oracle import BF16, assert_product, assert_within, convolved, sample, wide


def planned(chip, function, shapes, dtype, transposed=False, **options):
    with every_call_on(device := IdleDevice(chip)):
        first, second = (npu.empty(shape, dtype) for shape in shapes)
        function(first, second.T if transposed else second, **options)
    return device.last_plan


def traffic(plan):
    moved = sum(schedule.dram_bytes for schedule in plan.schedules)
    return moved / (plan.needed_read_bytes + plan.needed_write_bytes)


@pytest.mark.parametrize("dtype", OPERATOR.dtypes, ids=str)
def test_the_catalog_lists_exactly_the_programs_that_calls_use(chip, dtype):
    used = {
        planned(
            *(chip, npu.gemm, [(size, size)] * 2, dtype),
            precision=precision,
            post_ops=chain,
            out_dtype=dtype,
        ).program
        for size, chain in ((8, ()), (512, [post.gelu(), post.tanh()]))
        for precision in ("highest", "high", "fast")
    }
    for precision in ("highest", "high", "fast"):
        image_and_filters = (1, 8, 8, 8), (8, 8, 1, 1)
        if dtype != np.int8:
            used.add(
                planned(chip, npu.conv2d, image_and_filters, dtype, precision=precision).program
            )
        with every_call_on(device := IdleDevice(chip)):
            npu.gemm(
                npu.empty((1, 8), dtype), npu.pack(np.ones((8, 8), dtype)), precision=precision
            )
            used.add(device.last_plan.program)
            if dtype != np.int8:
                coded = npu.pack(np.ones((32, 8), dtype), bits=8)
                npu.gemm(npu.empty((1, 32), dtype), coded, precision=precision)
                used.add(device.last_plan.program)
    assert used == set(OPERATOR.programs(chip, dtype))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [BF16, np.int8])
def test_few_rows_read_b_once(chip, dtype, transposed):
    assert traffic(planned(chip, npu.gemm, [(1, 4096), (4096, 4096)], dtype, transposed)) < 1.03


def test_a_convolution_reads_far_less_than_its_im2col_matrix(chip):
    shapes = (8, 56, 56, 64), (64, 64, 3, 3)
    assert traffic(planned(chip, npu.conv2d, shapes, BF16, padding=1, layout="NHWC")) < 3


@pytest.mark.parametrize(
    ("shapes", "variant"),
    [
        ([(4096, 4096)] * 2, "blocked"),
        ([(4, 4096), (4096, 4096)], "direct"),
        ([(16, 200_000), (200_000, 16)], "split-k"),
    ],
)
def test_each_variant_is_taken_where_it_is_meant_to_be(chip, shapes, variant):
    assert planned(chip, npu.gemm, shapes, BF16).variants == {variant}


def test_work_that_could_pass_the_time_out_is_split(chip):
    assert len(planned(chip, npu.gemm, [(4096, 4096)] * 2, np.float32).schedules) > 1


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(budget, "RUN_CYCLE_BUDGET", 1)
    forget_compiled()
    yield
    forget_compiled()


@pytest.mark.parametrize("variant", ["direct", "blocked"])
def test_split_runs_give_the_same_values(device, short_runs, variant):
    random = np.random.default_rng(0)
    a, b = (npu.asarray(sample(random, s, BF16), device=device) for s in ((1500, 70), (70, 700)))
    with npu.profile(timed=False) as counts:
        assert_product(npu.gemm(a, b, variant=variant, device=device), a, b)
    assert counts.dispatches > 2


def test_a_sum_over_several_groups_of_taps_stays_in_one_run(device, short_runs):
    shapes = (40, 16, 41, 41), (4, 16, 40, 40)
    x, weight = (sample(np.random.default_rng(1), shape, BF16) for shape in shapes)
    assert_within(npu.conv2d(x, weight, device=device), convolved(x, weight), 1, 1e-3)


def test_results_that_take_turns_all_arrive(device):
    """On npu2 they leave beside later rounds' reads, until a ragged tile ends that for a column."""
    random = np.random.default_rng(2)
    a, b = sample(random, (1400, 1024), BF16), sample(random, (1024, 1100), BF16)
    assert_product(npu.gemm(a, b, variant="blocked", device=device), a, b)


@contextmanager
def any_tiling(random, favoured=lambda estimator: False):
    estimate = Estimator.cycles

    def at_random(self, piece):
        cycles, rounds = estimate(self, piece)
        return cycles * np.exp(random.uniform(0, 4, cycles.shape) - 4 * favoured(self)), rounds

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Estimator, "cycles", at_random)
        patch.setattr(tiling, "SHORTLIST", 10**6)
        yield
    forget_compiled()


@pytest.mark.parametrize(
    ("dtype", "precision"), [(np.uint8, "highest"), (BF16, "fast"), (BF16, "high")]
)
@given(seed=st.integers(0, 2**32), weights_stay=st.booleans())
def test_taps_that_share_panels_and_weights_that_stay(device, dtype, precision, seed, weights_stay):
    random = np.random.default_rng(seed)
    images, rows, columns = random.integers([1, 9, 9], [3, 30, 50])
    channels, filters = random.choice([3, 16, 24, 32, 40, 64]), random.choice([5, 32, 48, 80, 144])
    window, stride, dilation = random.integers(1, [[5, 4], [4, 3], [3, 2]])
    padding = tuple(random.integers(0, 3, 4))
    x = random.integers(0, 4, (images, channels, rows, columns)).astype(dtype)
    weight = random.integers(-3, 4, (filters, channels, *window))
    weight = weight.astype(BF16 if dtype is BF16 else np.int8)
    packed = npu.pack_conv2d(weight, precision, device=device)
    options = {"stride": tuple(stride), "padding": padding, "dilation": tuple(dilation)}

    def favoured(estimator):
        shape = estimator.shape
        shares = shape.gathered > shape.a_panels
        options = estimator.tiling.phases + estimator.tiling.lists_padding
        return options + shares + ((shape.resident_bytes > 0) == weights_stay)

    out_dtype = np.float32 if dtype is BF16 else np.int32
    with any_tiling(random, favoured):
        got = npu.conv2d(
            x, packed, **options, precision=precision, out_dtype=out_dtype, device=device
        )
    assert np.array_equal(got, convolved(x, weight, **options))


@pytest.mark.parametrize(("dtype", "precision"), [(BF16, "highest"), (np.float32, "fast")])
@given(seed=st.integers(0, 2**32), is_convolution=st.booleans(), packs=st.booleans())
def test_any_tiling_gives_the_same_values(device, dtype, precision, seed, is_convolution, packs):
    random = np.random.default_rng(seed)

    def small_integers(*shape):
        return random.integers(-3, 4, shape).astype(dtype)

    images, rows, columns, depth, filters = np.exp(random.uniform(0, [3, 3, 3.5, 5, 5.5])).astype(
        int
    )
    if is_convolution:
        function, pack, options = npu.conv2d, npu.pack_conv2d, {"padding": 1, "layout": "NHWC"}
        x, weight = (
            small_integers(images, rows, columns, depth),
            small_integers(filters, depth, 3, 2),
        )
        sums = convolved(x.transpose(0, 3, 1, 2), weight, padding=(1,) * 4).transpose(0, 2, 3, 1)
    else:
        function, pack, options = npu.gemm, npu.pack, {}
        x, weight = (
            small_integers(images, rows * columns, depth),
            small_integers(images, depth, filters),
        )
        sums = wide(x) @ wide(weight)
    bias, residual = small_integers(filters), small_integers(*sums.shape)
    weight = pack(weight, precision, device=device) if packs else weight
    options |= {"post_ops": post.sub(residual), "precision": precision, "device": device}
    with any_tiling(random):
        got = function(x, weight, bias, **options)
    assert_within(got, sums + wide(bias) - wide(residual), 0)


@pytest.mark.parametrize("dtype", OPERATOR.dtypes, ids=str)
def test_known_answers_have_every_command_that_computes(chip, dtype, monkeypatch):
    added, add = set(), Commands.add
    monkeypatch.setattr(Commands, "add", lambda to, one: added.add(type(one)) or add(to, one))
    for kernel in {kernel_for(chip, dtype, p, family) for p in PRECISIONS for family in Family}:
        added.clear()
        tile_commands._commands_for.cache_clear()
        known_answers(kernel)
        spared = {*control.COMMANDS, None if kernel.multiplies_streams else matrix.MultiplyStreams}
        assert {*filter(kernel.runs, COMMANDS)} - added <= spared, kernel.name


@pytest.mark.parametrize("dtype", OPERATOR.dtypes, ids=str)
def test_known_answers_hold_after_their_run_and_not_before(chip, dtype):
    simulator, program = get_device(f"sim:{chip.name}"), OPERATOR.programs(chip, dtype)[0]
    for answer in program.known_answers():
        operands = [npu.asarray(operand, device=simulator.name) for operand in answer.operands]
        assert not answer.holds(operands)
        regions = [simulator.memory.locate(operand) for operand in operands]
        simulator.dispatch(program, answer.schedule, regions, timed=False)
        assert answer.holds(operands)
