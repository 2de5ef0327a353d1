"""`npu-ops bench` and `explain`, as a user runs them."""

import json
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from PIL import Image

from npu_ops.bench import workload as workloads
from npu_ops.bench.idle import IdleDevice
from npu_ops.bench.roofline import INT8_PEAK, Roofline, roofline_of
from npu_ops.bench.targets import (
    dram_speed,
    milliseconds,
    runs_of_rows,
    share,
    times_baseline,
    tops,
)
from npu_ops.bench.timing import Result
from npu_ops.bench.workload import Case, Workload, values
from npu_ops.cli.main import main
from npu_ops.devices import every_call_on
from npu_ops.hardware.chips import NPU1, NPU2
from npu_ops.hardware.formats import F32
from npu_ops.operators.pooling.functions import max_pool2d
from npu_ops.runtime.plan import Plan
from npu_ops.runtime.profiling import Profile, profile
from npu_ops.simulator import device as simulator
from tests.aie_api.harness import timed_compiler
from tests.simulator.sketch import CORE, plus, through_one_core

ON_NPU1 = "--device sim:npu1"
EXPLAIN = "explain max-pool2d 64x8x28x28 --kernel-size 2 --target npu1"
PLANES = 512
ROOFLINE_US = 108 + PLANES * 28 * 28 * 4 / 27e3


def small_pool():
    x = values((64, 8, 28, 28), F32)
    return Case(lambda: max_pool2d(x, 2), lambda: x.max)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Returns what the command prints, or else the message that it exits with."""
    monkeypatch.chdir(tmp_path)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["npu-ops", *line.split()])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code or capsys.readouterr().out

    return command


@pytest.fixture
def two_workloads(monkeypatch):
    offered = [
        Workload("pool/easy", small_pool, [share(0.01)]),
        Workload("pool/impossible", small_pool, [share(0.01), share(1), times_baseline(1e-3)]),
    ]
    monkeypatch.setattr(workloads, "all_workloads", lambda: offered)


@pytest.fixture
def baseline(run):
    folder = Path("peers/npu1/pool/easy")
    folder.mkdir(parents=True)
    sketch = through_one_core(device=4)
    sketch.mapper(CORE, "in", "out", plus(1))
    sketch.stream(16_000)
    for name in ("first", "second"):
        (folder / f"{name}.mlir").write_text(sketch.mlir())
        (folder / f"{name}.json").write_text("{}")
    return folder


def test_json_has_the_time_against_the_roofline_and_the_baseline(run, two_workloads, baseline):
    timed_compiler()
    easy, impossible = json.loads(run(f"bench {ON_NPU1} --json --baselines peers --plot roof.png"))
    assert easy["source"] == "modelled"
    assert easy["roofline_us"] == pytest.approx(ROOFLINE_US)
    assert easy["roofline_share"] == pytest.approx(ROOFLINE_US / easy["time_us"])
    assert ROOFLINE_US < easy["time_us"] < easy["numpy_to_numpy_us"]
    assert (easy["target_met"], impossible["target_met"]) == (True, False)
    one_design_us = float(run(f"simulate {baseline}/first.mlir --time-only").split()[1])
    assert easy["baseline_us"] == pytest.approx(2 * one_design_us, abs=0.1)
    assert impossible["baseline_us"] is None
    assert Image.open("roof.png").width > 500


def test_the_table_says_that_it_is_modelled_and_a_filter_picks_rows(run, two_workloads):
    timed_compiler()
    heading, row, summary = run(f"bench imp*ble {ON_NPU1} --no-host").splitlines()
    assert "modelled us" in heading and "CPU" not in heading
    assert row.startswith("pool/impossible") and "x over" in row
    assert summary == "Targets met: 0 of 1."


@pytest.mark.parametrize("device", ["xrt-double"], indirect=True)
def test_on_an_npu_it_measures(run, two_workloads, device):
    (result,) = json.loads(run(f"bench easy --device {device} --json"))
    assert (result["source"], result["bound"]) == ("measured", None)
    assert result["time_us"] > 0
    assert "need --device sim:npu2" in run(f"bench easy --device {device} --explain")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("easy nothing", "no workload for npu1 matches 'nothing'"),
        ("--plot roof.txt", "--plot takes a .png"),
        ("--plot missing/roof.png", "its folder does not exist"),
        ("--explain --json", "cannot go with --json"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(run, two_workloads, options, message):
    assert message in run(f"bench {ON_NPU1} {options}")


def test_a_damaged_baseline_is_named(run, two_workloads, baseline):
    timed_compiler()
    (baseline / "first.json").write_text('{"source": "x.cc"}')
    assert "first.json must be a JSON object" in run(f"bench easy {ON_NPU1} --baselines peers")


def test_every_operator_has_workloads_with_names_of_their_own(run):
    names = run("bench --list --device sim:npu2").split()
    assert len(set(names)) == len(names)
    assert {name.split("/")[0] for name in names} >= {"pool", "gemm", "conv", "scatter", "dropout"}


def test_every_operator_accepts_its_workloads_and_moves_what_their_roofline_counts():
    # The networks take long to trace, and have a test of their own.
    for each in workloads.all_workloads():
        if not each.name.startswith(("networks/", "transformers/")):
            idle = IdleDevice(each.chips[-1])
            with every_call_on(idle):
                case = each.prepare()
                with profile() as counts:
                    case.call()
            assert 0 < roofline_of(idle.chip, [counts]).traffic_bytes <= counts.dram_bytes, (
                each.name
            )


@pytest.mark.parametrize(
    ("work", "target", "most_us"),
    [
        (Roofline(NPU1, 27_000_000, 6_000_000, 0, 1), dram_speed, (108 + 1000) / 0.9),
        (Roofline(NPU2, 10_000_000, 0, 0, 1), dram_speed, (60 + 200) / 0.8),
        (Roofline(NPU2, 5_000_000, 3_100_000, 0, 1), share(1), 60 + 8100 / 62),
        (Roofline(NPU2, 0, 3_100_000, 0, 1), share(0.5), 2 * (60 + 100)),
        (Roofline(NPU2, 0, 0, 26 * 10**9, 1), tops(9.2, 26, 0.5), 2000),
        (Roofline(NPU1, 0, 0, 0, 1), runs_of_rows(10), 1.2 * 120),
    ],
)
def test_targets_as_times(work, target, most_us):
    assert target(work, None).most_us == pytest.approx(most_us)


def test_the_roofline_of_a_large_product_is_the_cores_peak():
    plan = Plan(None, (), None, "", 1000, 1000, multiply_adds=16 * 256 * 1800 * 500)
    assert roofline_of(NPU1, [plan], INT8_PEAK).least_us == pytest.approx(108 + 500)


def test_explain_gives_the_time_the_loops_and_a_timeline_that_ends_with_it(run):
    timed_compiler()
    facts = {
        line[:13].strip(): line[13:] for line in run(f"{EXPLAIN} --timeline t.json").split("\n")
    }
    assert {"variant", "tiling", "kernel code", "hot loops", "bound by"} <= set(facts)
    assert [*facts][:2] == ["modelled", "bound by"]
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    slices = sorted((e["tid"], e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X")
    assert all(a[0] != b[0] or a[2] <= b[1] + 1e-6 for a, b in pairwise(slices))
    assert {"work", "move", "issue", "dispatch"} <= {event["name"] for event in events}
    modelled_us = float(facts["modelled"].split()[0])
    assert max(end for *_, end in slices) == pytest.approx(modelled_us, rel=0.01)


def test_without_clang_explain_leaves_the_time_out(run, monkeypatch):
    monkeypatch.setattr(simulator, "can_time", lambda: False)
    printed = run(EXPLAIN)
    assert "tiling" in printed and "modelled" not in printed
    assert printed == run(f"{EXPLAIN} --no-time")


@pytest.mark.parametrize(("whole_us", "is_met"), [(None, None), (900, True), (1100, False)])
def test_a_models_target_is_for_the_whole_call(whole_us, is_met):
    workload = workloads.Workload("model", None, [milliseconds(1, 1)])
    counts = Profile(modelled_us=500)
    result = Result(workload, roofline_of(NPU1, [counts]), counts, numpy_to_numpy_us=whole_us)
    assert result.is_met is is_met
