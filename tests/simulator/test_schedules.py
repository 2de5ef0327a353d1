"""A schedule must be right for every timing, so each verdict is checked under several orders."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_ops.designs.lanes import lanes
from npu_ops.hardware.chips import NPU1
from npu_ops.hardware.dma import Pattern, linear
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.schedule import CONTROL, Port, Schedule, Transfer, Wait
from tests.simulator.lane_program import WORDS, Rig, job

FIRST, SECOND = lanes(NPU1)[:2]
FEED = r"FIFO feed0_0 on shim tile \(0, 0\)"
RESULT = r"FIFO result0_0 on shim tile \(0, 0\)"
DATA, OTHER = 1, 2
ADDEND = 1000


@pytest.fixture(params=["0", "1", "2", "3"])
def rig(request, monkeypatch):
    monkeypatch.setenv("NPU_OPS_SIM_SEED", request.param)
    return Rig(NPU1)


def run(rig, steps, objects=1, arrays=None):
    """Each job has this many objects. The data counts up, and the other buffer is zeros."""
    header = np.zeros(WORDS, np.uint32)
    header[:3] = objects, 1, ADDEND
    arrays = arrays or (rig.array(np.arange(8 * WORDS)), rig.array(np.zeros(8 * WORDS)))
    rig.dispatch(Schedule.of(steps, header, 0, cores=1), *arrays)
    return arrays


def header(lane):
    return Transfer(lane.feed, CONTROL, linear(0, WORDS))


def fill(lane, first=0, words=WORDS, buffer=DATA):
    return Transfer(lane.feed, buffer, linear(first, words))


def drain(lane, first=0, words=WORDS, buffer=OTHER):
    return Transfer(lane.result, buffer, linear(first, words))


def one_job(lane, reads, writes, objects=1):
    """Three tasks, between (buffer, first word) pairs."""
    words = objects * WORDS
    return [
        header(lane),
        fill(lane, reads[1], words, reads[0]),
        drain(lane, writes[1], words, writes[0]),
    ]


FINISH_FIRST, FINISH_SECOND = Wait(2, (0, 1, 2)), Wait(5, (3, 4, 5))
QUARTERS = [fill(FIRST, n * WORDS // 4, WORDS // 4) for n in range(4)]
TWO_OBJECTS = [header(FIRST), fill(FIRST), fill(FIRST), drain(FIRST), drain(FIRST, WORDS)]


def test_a_fifth_task_is_refused_though_the_first_may_well_be_over(rig):
    with pytest.raises(HardwareRuleError, match=rf"task 4 \({FEED}\) is a fifth task"):
        run(rig, [header(FIRST), *QUARTERS, drain(FIRST), Wait(5, tuple(range(6)))])


def test_a_wait_makes_room_for_a_fifth_task(rig):
    steps = [header(FIRST), *QUARTERS[:3], Wait(0, (0,)), QUARTERS[3], drain(FIRST)]
    data, other = run(rig, [*steps, Wait(5, (1, 2, 3, 4, 5))])
    assert np.array_equal(other[:WORDS], data[:WORDS] + ADDEND)


def test_a_drain_proves_only_the_fills_whose_data_it_needed(rig):
    run(rig, [*TWO_OBJECTS, Wait(3, (0, 1, 3)), Wait(4, (2, 4))], objects=2)
    with pytest.raises(HardwareRuleError, match=rf"task 2 \({FEED}\) is freed before a wait"):
        run(rig, [*TWO_OBJECTS, Wait(3, (0, 1, 2, 3)), Wait(4, (4,))], objects=2)


def test_a_wait_takes_the_oldest_token_whichever_task_it_names(rig):
    with pytest.raises(HardwareRuleError, match=rf"task 4 \({RESULT}\) is freed before a wait"):
        run(rig, [*TWO_OBJECTS, Wait(4, (4,)), Wait(3, (0, 1, 2, 3))], objects=2)


def test_a_run_may_not_end_before_its_drains_are_proven(rig):
    with pytest.raises(HardwareRuleError, match=rf"ends before a wait proves task 2 \({RESULT}"):
        run(rig, [header(FIRST), fill(FIRST), drain(FIRST), Wait(1, (0, 1))])


def test_a_shim_runs_out_of_descriptors_that_are_never_freed(rig):
    steps = []
    for index in range(6):
        steps += [*one_job(FIRST, (DATA, 0), (OTHER, 0)), Wait(3 * index + 2, ())]
    with pytest.raises(HardwareRuleError, match=rf"task 16 \({FEED}\) finds all 16 descriptors"):
        run(rig, steps)


def two_lanes(first, second, *, ordered):
    jobs = one_job(FIRST, *first), one_job(SECOND, *second)
    if ordered:
        return [*jobs[0], FINISH_FIRST, *jobs[1], FINISH_SECOND]
    return [*jobs[0], *jobs[1], FINISH_FIRST, FINISH_SECOND]


LAST = WORDS - 1


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (
            ((DATA, 0), (OTHER, 0)),
            ((DATA, 0), (OTHER, LAST)),
            f"two writers share word {LAST} of host buffer 2: .*{RESULT}",
        ),
        (
            ((DATA, 0), (OTHER, 0)),
            ((OTHER, LAST), (OTHER, 4 * WORDS)),
            f"a read races a write on word {LAST} of host buffer 2: .*{RESULT}",
        ),
        (
            ((DATA, 0), (OTHER, 0)),
            ((DATA, 4 * WORDS), (DATA, LAST)),
            f"a read races a write on word {LAST} of host buffer 1: .*{FEED}",
        ),
    ],
    ids=["write-write", "write-read", "read-write"],
)
def test_lanes_may_share_a_word_only_across_a_wait(rig, first, second, message):
    run(rig, two_lanes(first, second, ordered=True))
    with pytest.raises(HardwareRuleError, match=message):
        run(rig, two_lanes(first, second, ordered=False))


def test_seeds_change_who_gets_there_first(monkeypatch):
    rig, messages = Rig(NPU1), set()
    for seed in range(1, 20):
        monkeypatch.setenv("NPU_OPS_SIM_SEED", str(seed))
        with pytest.raises(HardwareRuleError, match="two writers") as raised:
            run(rig, two_lanes(*[((DATA, 0), (OTHER, 0))] * 2, ordered=False))
        messages.add(str(raised.value))
    assert len(messages) == 2


def test_a_race_is_seen_through_two_views_of_one_array(rig):
    whole = rig.array(np.arange(4 * WORDS))
    steps = two_lanes(((DATA, 0), (DATA, 0)), ((OTHER, 0), (OTHER, 0)), ordered=False)
    run(rig, steps, arrays=(whole, whole[WORDS:]))
    with pytest.raises(HardwareRuleError, match=r"races a write|two writers"):
        run(rig, steps, arrays=(whole, whole[LAST:]))


@pytest.mark.parametrize("behind", [0, 1, WORDS])
def test_a_lane_may_write_words_that_it_has_read(rig, behind):
    steps = one_job(FIRST, (DATA, behind), (DATA, 0), objects=6)
    data, _ = run(rig, [*steps, FINISH_FIRST], objects=6)
    assert np.array_equal(data[: 6 * WORDS], np.arange(6 * WORDS) + behind + ADDEND)


def test_a_lane_may_not_write_a_word_ahead_of_its_reads(rig):
    steps = one_job(FIRST, (DATA, 0), (DATA, 1), objects=6)
    with pytest.raises(HardwareRuleError, match="a read races a write"):
        run(rig, [*steps, FINISH_FIRST], objects=6)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (
            [header(FIRST), fill(FIRST), drain(FIRST, words=LAST), FINISH_FIRST],
            r"FIFO result0_0 on core tile \(0, 2\) after the run: 1 word\(s\) that no one took",
        ),
        (
            [fill(FIRST, words=LAST), Wait(0, (0,))],
            r"FIFO feed0_0 on core tile \(0, 2\) after the run: an object that lacks 1 word",
        ),
    ],
)
def test_data_left_in_a_fifo(rig, steps, message):
    with pytest.raises(HardwareRuleError, match=f"data is left in {message}"):
        run(rig, steps)
    rig.add_on_every_lane()


def test_a_deadlock_says_who_waits_for_what(rig):
    with pytest.raises(HardwareRuleError) as raised:
        run(rig, [header(FIRST), fill(FIRST, words=LAST), drain(FIRST), FINISH_FIRST])
    assert str(raised.value).split("; ") == [
        "adder: deadlock: the sequence awaits task 2 (FIFO result0_0 on shim tile (0, 0))",
        "FIFO result0_0 on core tile (0, 2) waits for an object to send",
        "core tile (0, 2) waits for an object from FIFO feed0_0",
        "FIFO feed0_0 on shim tile (0, 0) has no task queued",
    ]


@pytest.mark.parametrize(
    ("sizes", "strides", "rule"),
    [
        ((65, 1, 1, 4), (0, 0, 0, 1), "it iterates 65 times"),
        ((1, 2, 1, 1024), (0, 2048, 0, 1), "1024 steps, and a shim tile wraps at 1023"),
        ((1, 1, 1024, 2), (0, 0, 4, 1), "1024 steps, and a shim tile wraps at 1023"),
        ((1, 2, 1, 4), (0, 0, 0, 1), "a stride is 0 words"),
        ((2, 1, 1, 4), (-4, 0, 0, 1), "a stride is -4 words"),
        ((1, 1, 2, 4), (0, 0, 2**20 + 1, 1), "a stride is 1048577 words"),
        ((1, 1, 1, 0), (0, 0, 0, 1), "a size is not positive"),
        ((1, 1, 1, 2**32), (0, 0, 0, 1), "it moves 4294967296 words"),
    ],
)
def test_a_shim_pattern_that_the_dma_cannot_do(sizes, strides, rule):
    with pytest.raises(HardwareRuleError, match=f"adder: {FEED} has a pattern .*{rule}"):
        run(Rig(NPU1), [Transfer(FIRST.feed, DATA, Pattern(0, sizes, strides))])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (fill(FIRST, 7 * WORDS + 1), "reaches word 513 of host buffer 1, which has 512"),
        (fill(FIRST, buffer=3), "uses host buffer 3, and the run has 3"),
        (Transfer(Port("x", 5, 0, True), DATA, linear(0, 1)), r"\(5, 0\) that no FIFO is wired to"),
        (Wait(0, ()), "waits for task 0, which has not started"),
    ],
)
def test_a_step_that_names_what_is_not_there(step, message):
    with pytest.raises(HardwareRuleError, match=message):
        run(Rig(NPU1), [step])


def addresses(pattern):
    indices = np.indices(pattern.sizes).reshape(4, -1)
    return pattern.offset + np.array(pattern.strides) @ indices


PATTERNS = st.builds(
    Pattern,
    st.integers(0, 70),
    st.tuples(*[st.integers(1, 4)] * 3, st.integers(1, 9)),
    st.tuples(st.integers(0, 40), st.integers(1, 40), st.integers(1, 40), st.integers(1, 2)),
)


@given(PATTERNS)
def test_strided_transfers_visit_the_words_that_numpy_does(pattern):
    rig, visited = Rig(NPU1), addresses(pattern)
    data, gathered, scattered = (rig.array(np.arange(600)) for _ in range(3))
    packed = linear(0, pattern.words)
    jobs = [[job([(1, pattern)], [(2, packed)])], [job([(1, packed)], [(3, pattern)], ADDEND)]]
    rig.run_jobs(jobs, data, gathered, scattered)
    expected = np.arange(600)
    expected[visited] = np.arange(pattern.words) + ADDEND
    assert np.array_equal(gathered[: pattern.words], visited)
    assert np.array_equal(scattered, expected)


@given(PATTERNS, PATTERNS, st.booleans())
def test_two_lanes_race_exactly_when_their_words_meet(written, touched, both_write):
    rig = Rig(NPU1)
    shared, source, sink = (rig.array(np.zeros(600)) for _ in range(3))
    writer = job([(2, linear(0, written.words))], [(1, written)])
    packed = linear(0, touched.words)
    other = job([(2, packed)], [(1, touched)]) if both_write else job([(1, touched)], [(3, packed)])
    try:
        rig.run_jobs([[writer], [other]], shared, source, sink)
        raced = False
    except HardwareRuleError as error:
        raced = "neither a wait nor data orders them" in str(error)
    assert raced == bool(np.intersect1d(addresses(written), addresses(touched)).size)
