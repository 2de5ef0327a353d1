"""From a fresh installation to a program that has passed its self-test, on stand-in tools."""

import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import npu_ops as npu
from npu_ops import devices
from npu_ops.cli.commands import doctor
from npu_ops.cli.main import make_app
from npu_ops.designs.catalog import operators
from npu_ops.hardware.chips import NPU1
from npu_ops.runtime.detection import PciNpu
from npu_ops.toolchain import driver, installation
from npu_ops.toolchain.artifacts import artifacts_for
from npu_ops.toolchain.bundle import MANIFEST
from npu_ops.toolchain.iron import BUILT_IN
from tests.networks.test_onnx_runtime import model_of
from tests.toolchain.stand_ins import write_aiecc
from tests.xrt.machine import Fault, Machine

FIRST_PROGRAMS = {each.name: each.programs(NPU1, each.dtypes[0])[0] for each in operators()}
PROGRAM = FIRST_PROGRAMS["scatter"]


class MiscompilingMachine(Machine):
    """It loads the stand-in aiecc's xclbins, and those of the `wrong` levels give wrong values."""

    wrong = ()

    def artifacts_for(self, program, *level):
        artifacts = artifacts_for(program, *level)
        self._programs[artifacts.xclbin.read_text()] = program
        return artifacts

    def create_context(self, xclbin_text):
        context = super().create_context(xclbin_text)
        context.xclbin_text = xclbin_text
        return context

    def submit(self, context, *arguments):
        self.faults.extend([Fault.WRONG_VALUES] * context.xclbin_text.startswith(self.wrong))
        return super().submit(context, *arguments)


@pytest.fixture(scope="module", autouse=True)
def simulated_programs(tmp_path_factory):
    """The simulator behind the double loads them from the shared cache, before tests swap that."""
    device = Machine(NPU1, tmp_path_factory.mktemp("warm")).open()
    for program in FIRST_PROGRAMS.values():
        device.prepare(program, afresh=True)


@pytest.fixture
def laptop(root, tmp_path, monkeypatch, only_own_threads):
    machine = MiscompilingMachine(NPU1, tmp_path)
    monkeypatch.setitem(devices._opened, "npu", machine.open())
    monkeypatch.setattr(doctor, "find_npu", lambda: PciNpu(NPU1, machine.address, None))
    monkeypatch.chdir(tmp_path)
    return machine


def command(*words):
    return CliRunner().invoke(make_app(), list(map(str, words)), catch_exceptions=False)


def test_a_failed_self_test_is_rebuilt_at_o1_which_the_cache_and_bundles_remember(
    laptop, tmp_path, caplog
):
    laptop.wrong = ("-O2",)
    assert laptop.open().prepare(PROGRAM).xclbin.read_text().startswith("-O1")
    runs = laptop.runs
    again = laptop.open().prepare(PROGRAM)
    assert (again.opt_level, again.built, laptop.runs) == (1, False, runs)
    assert sum("gave wrong values" in each and "-O1" in each for each in caplog.messages) == 1

    command("build", "scatter", "--target", "npu1", "--out", tmp_path / "bundle")
    records = json.loads((tmp_path / "bundle" / MANIFEST).read_text())["programs"]
    safe = [name for name, record in records.items() if "-O1" in record["built_with"]]
    assert safe == [PROGRAM.name] and len(records) > 1


def test_a_program_that_fails_at_both_levels_is_refused_and_no_level_is_remembered(laptop):
    laptop.wrong = ("-O2", "-O1")
    with pytest.raises(npu.DeviceError, match=r"wrong values .* at -O1, so it is refused"):
        laptop.open().prepare(PROGRAM)
    laptop.wrong = ()
    assert laptop.open().prepare(PROGRAM).opt_level == 2


def test_a_failure_withdraws_an_earlier_pass(laptop):
    laptop.open().prepare(PROGRAM)
    laptop.wrong = ("-O2", "-O1")
    for afresh in (True, False):
        with pytest.raises(npu.DeviceError, match="so it is refused"):
            laptop.open().prepare(PROGRAM, afresh=afresh)


def test_a_bundle_that_fails_is_not_rebuilt(laptop, root, tmp_path, monkeypatch):
    command("build", "scatter", "--dtype", "f32", "--target", "npu1", "--out", tmp_path / "bundle")
    monkeypatch.setenv("NPU_OPS_BUNDLE", str(tmp_path / "bundle"))
    laptop.wrong = ("-O2",)
    with pytest.raises(npu.DeviceError, match="a bundle from `npu-ops build -O1` may pass"):
        laptop.open().prepare(PROGRAM)
    assert "-O1" not in (root / "peano/calls").read_text()


def test_a_model_runs_from_its_own_bundle_with_no_toolchain(laptop, tmp_path, monkeypatch):
    graph = """net (float[N, 4] x) => (y) {
        a = MatMul (x, w)  b = Sin (a)  y = ScatterND <reduction = "add"> (b, rows, updates)
    }"""
    w, updates = np.eye(4, dtype=np.float32), np.ones((1, 4), np.float32)
    model = tmp_path / "model.onnx"
    model.write_bytes(model_of(graph, w=w, rows=[[0]], updates=updates).SerializeToString())
    command("build", "--model", model, "--target", "npu1", "--out", tmp_path / "bundle")
    bundled = json.loads((tmp_path / "bundle" / MANIFEST).read_text())["programs"]

    monkeypatch.setenv("NPU_OPS_BUNDLE", str(tmp_path / "bundle"))
    monkeypatch.delattr("npu_ops.toolchain.artifacts.find_toolchain")
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    session = npu.onnx.InferenceSession(model, device="npu", placement="array")
    with npu.profile(timed=False) as counts:
        (y,) = session.run(None, {"x": x})
    np.testing.assert_allclose(y, np.sin(x) + np.eye(3, 1), atol=1e-5)
    assert counts.programs == set(bundled) and len(bundled) == 2
    printed = command("bench", model, "--device", "npu", "--placement", "array").stdout
    assert "Array, measured us" in printed and "modelled" not in printed


def test_doctor_builds_and_tests_a_program_of_each_operator(laptop, root, tmp_path):
    def report(exit_code):
        assert command("doctor", "--run").exit_code == exit_code
        written = json.loads((tmp_path / "npu-ops-report.json").read_text())
        assert written["checks"] and written["machine"]
        return {trial["name"]: trial for trial in written["programs"]}

    write_aiecc(root, 'case $1 in *dropout*) echo "a clue"; echo "error: no route"; exit 1;; esac')
    trials = report(exit_code=1)
    assert list(trials) == [program.name for program in FIRST_PROGRAMS.values()]
    assert "a clue" in trials.pop(FIRST_PROGRAMS["dropout"].name)["tool_output"]
    assert all("error" not in trial for trial in trials.values())

    # The earlier passes are in the cache, and must not stand in for a run.
    write_aiecc(root)
    laptop.wrong = ("-O2",)
    assert {trial["build"]["opt_level"] for trial in report(exit_code=0).values()} == {1}


def test_with_no_npu_doctor_still_reports_the_builds(root, tmp_path, monkeypatch):
    def no_npu(_):
        raise npu.DeviceError("npu: there is none")

    monkeypatch.setattr(doctor, "get_device", no_npu)
    monkeypatch.setattr(doctor, "operators", lambda: operators()[:1])
    result = command("doctor", "--run", "--out", tmp_path / "report.json")
    (trial,) = json.loads((tmp_path / "report.json").read_text())["programs"]
    assert (trial["build"]["program_bytes"], trial["error"]) == (2048, "npu: there is none")
    assert result.exit_code == 1 and "built, but has not passed" in result.stdout


def test_an_exception_in_iron_fails_its_program_and_is_reported(laptop, tmp_path, monkeypatch):
    def renamed(*_, **__):
        raise TypeError("unexpected keyword 'stack_size'")

    monkeypatch.setattr(driver, "real_iron", lambda: BUILT_IN._replace(Worker=renamed))
    assert command("doctor", "--run").exit_code == 1
    trials = json.loads((tmp_path / "npu-ops-report.json").read_text())["programs"]
    assert len(trials) == len(FIRST_PROGRAMS)
    for trial in trials:
        assert trial["error"].endswith("IRON failed: TypeError: unexpected keyword 'stack_size'")
        assert "in renamed" in trial["tool_output"]


def test_doctor_asks_for_a_missing_tool_and_not_for_the_report(laptop, root):
    (root / "peano/bin/clang++").unlink()
    result = command("doctor", "--run")
    assert result.exit_code == 1 and result.stdout.count("llvm-aie==") == 1
    assert "Install the tools above" in result.stderr and "send" not in result.stderr


def test_doctor_needs_nothing_but_the_package():
    unwanted = "{'pytest', 'torch', 'onnx', 'tests'}"
    code = f"import sys, {doctor.__name__}; sys.exit(bool({unwanted} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("release", "state", "fix"),
    [
        ("1.4.2", "is the build", None),
        ("1.4.4", "is not the build", '"llvm-aie==22.0.0.2026092101+0006955e"'),
        ("1.4.5.dev83+g1631e1b", "not checked", None),
    ],
)
def test_doctor_checks_that_peano_is_the_pinned_one(root, release, state, fix):
    (root / "python/aie/_version.py").write_text(f'__version__ = "{release}"\n')
    (pair,) = (finding for finding in doctor.findings() if finding.subject == "pair")
    assert state in pair.state
    assert fix in pair.fix if fix else pair.fix is None


@pytest.mark.parametrize(
    ("system", "line"),
    [
        ({"ID": "linuxmint", "ID_LIKE": "ubuntu debian"}, "ppa:amd-team/xrt"),
        ({"ID": "debian"}, "sudo apt install"),
        ({"ID": "cachyos", "ID_LIKE": "arch"}, "pacman -S xrt"),
        ({"ID": "void"}, "amd/xdna-driver"),
    ],
)
def test_install_lines_are_for_this_release_python_and_system(root, monkeypatch, system, line):
    monkeypatch.setattr(installation.platform, "freedesktop_os_release", lambda: system)
    monkeypatch.setattr(sys, "executable", "/my env/python")
    (root / "python/aie/_version.py").write_text('__version__ = "1.4.3"\n')
    (root / "peano/bin/clang++").unlink()
    fixes = {finding.subject: finding.fix for finding in doctor.findings()}
    assert fixes["Peano"].startswith(
        "'/my env/python' -m pip install \"llvm-aie==22.0.0.2026090701"
    )
    assert line in fixes["xclbinutil"]
