"""The driver, the bundle and `npu-ops build`, on a stand-in installation of mlir-aie and Peano."""

import dataclasses
import importlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from npu_ops.cli.commands import build as build_command
from npu_ops.cli.commands import doctor
from npu_ops.cli.main import main, make_app
from npu_ops.designs.catalog import Operator
from npu_ops.hardware.chips import NPU1, NPU2
from npu_ops.hardware.errors import BuildError
from npu_ops.hardware.formats import BF16, F32
from npu_ops.runtime.detection import PciNpu
from npu_ops.toolchain import driver, installation
from npu_ops.toolchain.artifacts import artifacts_for
from npu_ops.toolchain.bundle import MANIFEST
from npu_ops.toolchain.cache import entries
from tests.toolchain.samples import lanes_sample, linked_sample
from tests.toolchain.stand_ins import core_elf, write_aiecc, write_peano

SAMPLES = {F32: lanes_sample, BF16: linked_sample}
OPERATOR = Operator("demo", ("demo2d",), (), (F32, BF16), lambda chip, t: [SAMPLES[t](chip)])
PROGRAM = linked_sample(NPU1)


@pytest.fixture(autouse=True)
def no_toolchain(monkeypatch):
    monkeypatch.setitem(sys.modules, "aie", None)
    monkeypatch.setattr(build_command, "operators", lambda: [OPERATOR])


@pytest.fixture
def bundle(root, tmp_path, monkeypatch):
    """A bundle for npu1, on a machine from which the toolchain and the cache have gone."""
    folder = tmp_path / "bundle"
    build("--all", "--target", "npu1", "--out", folder)
    shutil.rmtree(root)
    shutil.rmtree(tmp_path / "cache")
    importlib.invalidate_caches()
    monkeypatch.setenv("NPU_OPS_BUNDLE", str(folder))
    return folder


def build(*arguments):
    arguments = ["build", *map(str, arguments)]
    return CliRunner().invoke(make_app(), arguments, catch_exceptions=False).stdout


def test_a_first_call_builds_and_says_so_and_a_second_does_neither(root, caplog):
    first, second = artifacts_for(PROGRAM), artifacts_for(PROGRAM)
    assert (first.built, second.built) == (True, False)
    assert '"aie.core"' in second.xclbin.read_text()
    assert caplog.messages == ["npu-ops: building sample-linked for npu1, once"]


def test_the_tools_get_the_chip_the_defines_and_the_level(root, tmp_path):
    report = build("demo2d", "--target", "npu2", "--dtype", "f32", "-O1", "--out", tmp_path / "out")
    (peano,) = (root / "peano/calls").read_text().splitlines()
    for flag in (
        "--target=aie2p-none-unknown-elf -O1",
        "-DLANE_IN_BYTES=1024",
        f"-I{root}/include",
    ):
        assert flag in peano
    assert f"-O1 --peano={root}/peano" in (root / "bin/aiecc.calls").read_text()
    # 2048 of stack, 256 of state, three inputs of 1024 and two outputs of 512.
    assert re.search(r"sample-lanes +6\.2 +0\.0 +2\.0", report)


def test_another_level_or_tool_version_is_another_entry(root, tmp_path):
    for level in ("-O2", "-O2", "-O1"):
        build("demo", "--dtype", "bfloat16", level, "--out", tmp_path / "out")
    assert len(entries()) == 2
    (root / "python/aie/_version.py").write_text('__version__ = "1.4.5"\n')
    build("demo", "--dtype", "bfloat16")
    assert len(entries()) == 3


def test_peano_install_dir_comes_first(root, tmp_path, monkeypatch):
    monkeypatch.setenv("PEANO_INSTALL_DIR", str(write_peano(tmp_path / "elsewhere")))
    monkeypatch.setenv("AIE_XCLBINUTIL", str(root / "peano/bin/xclbinutil"))
    assert installation.find_toolchain().peano == tmp_path / "elsewhere"


def test_aiecc_works_in_a_folder_that_bootgen_can_spell(root, tmp_path, monkeypatch):
    monkeypatch.setattr(driver.tempfile, "tempdir", str(root))
    artifacts_for(PROGRAM)
    assert " " not in (root / "bin/aiecc.folder").read_text()
    monkeypatch.setattr(driver, "_SYSTEM_TEMP", str(tmp_path / "absent"))
    with pytest.raises(BuildError, match="set TMPDIR to a path with no spaces"):
        artifacts_for(lanes_sample(NPU1))


def test_a_failure_of_aiecc_itself_is_not_hidden_by_its_warnings(root):
    lines = "x.mlir:5: warning: Failed to allocate", "aiecc: no tool", "aiecc: pipeline failed"
    complain = "; ".join(f"echo '{line}'" for line in lines)
    write_aiecc(root, f"{complain}; exit 1")
    with pytest.raises(BuildError, match=r"failed: aiecc: no tool \("):
        artifacts_for(PROGRAM)


def test_a_missing_xclbinutil_is_named_before_any_build(root, monkeypatch):
    monkeypatch.setenv("AIE_XCLBINUTIL", str(root / "xclbinutil"))
    with pytest.raises(BuildError, match=r"(?s)needs XRT's .*xclbinutil.*Install with:.*(?i:xrt)"):
        artifacts_for(PROGRAM)
    found = {finding.subject: finding.fix for finding in doctor.findings()}
    assert found["xclbinutil"] and not found["mlir-aie"]


def test_a_failure_shows_the_first_error_and_keeps_the_log(root):
    complain = (
        "echo 'a warning' >&2; echo 'x.mlir:3: error: no route' >&2; echo 'error: two'; exit 1"
    )
    write_aiecc(root, complain)
    with pytest.raises(BuildError) as failure:
        artifacts_for(PROGRAM)
    pattern = r"sample-linked for npu1: aiecc failed: x.mlir:3: error: no route \(full log: (.*)\)"
    assert "error: two" in Path(re.fullmatch(pattern, str(failure.value))[1]).read_text()
    assert entries() == []


def test_a_core_with_no_code_is_never_offered(root):
    (root / "peano/core.elf").write_bytes(core_elf(0))
    with pytest.raises(BuildError, match="wrote no code"):
        artifacts_for(PROGRAM)
    assert entries() == []


def test_build_carries_on_past_a_failure_and_lists_it(root, tmp_path, monkeypatch, capsys):
    write_aiecc(root, 'case $1 in *lanes*) echo "error: no route"; exit 1;; esac')
    monkeypatch.setattr(sys, "argv", ["npu-ops", "build", "--all", "--out", str(tmp_path / "out")])
    with pytest.raises(SystemExit, match=r"1 of 2 programs failed:\n  sample-lanes .* no route"):
        main()
    assert "sample-linked" in capsys.readouterr().out
    assert list(json.loads((tmp_path / "out" / MANIFEST).read_text())["programs"]) == [
        "sample-linked"
    ]


def test_an_old_release_is_refused_and_a_good_one_named(root):
    (root / "python/aie/_version.py").write_text('__version__ = "1.3.4.dev7+gabc"\n')
    with pytest.raises(BuildError, match=r"1\.3\.4\.dev7\+gabc is too old, and 1\.4\.2 works"):
        artifacts_for(PROGRAM)


def test_a_missing_peano_is_named(root):
    (root / "peano/bin/clang++").unlink()
    with pytest.raises(BuildError, match=r"(?s)needs Peano.*llvm-aie=="):
        artifacts_for(PROGRAM)


def test_with_no_toolchain_the_command_fails_with_the_install_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["npu-ops", "build", "--all", "--out", str(tmp_path / "out")])
    with pytest.raises(SystemExit, match=r"(?s)needs mlir-aie.*mlir_aie==1.4.2.*llvm-aie=="):
        main()
    assert not (tmp_path / "out").exists()


def test_mlir_and_sources_need_no_toolchain(tmp_path):
    report = build("--all", "--target", "npu1", "--emit", "mlir", "--out", tmp_path / "out")
    assert "aiex.dma_start_task" in (tmp_path / "out/sample-linked.mlir").read_text()
    assert "-c cores/lane.h -o kernels.o" in (tmp_path / "out/sample-lanes.flags").read_text()
    assert (tmp_path / "out/cores/lane.h").read_bytes() == PROGRAM.source.read_bytes()
    assert re.search(r"sample-lanes +6\.2 +0\.0 +-", report)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either --model, --all or"),
        (["demo", "--all"], "either --model, --all or"),
        (["softmax"], "no operator 'softmax'; use one of demo, demo2d"),
        (["--all", "--target", "npu3"], "no chip 'npu3'"),
        (["--all", "--dtype", "f64"], "use one of float32, bfloat16"),
        (["--all", "-O1"], "only from a bundle"),
        (["--all", "--out", __file__], "is not a folder"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=f"^build: .*{message}"):
        build(*arguments)


def test_a_bundle_serves_a_machine_with_no_compiler(bundle):
    found = artifacts_for(PROGRAM)
    assert found == (bundle / "sample-linked.xclbin", bundle / "sample-linked.pdi", False, None)


def test_doctor_checks_the_bundle_and_asks_for_no_compiler(bundle, monkeypatch):
    def findings():
        return {finding.subject: finding for finding in doctor.findings()}

    absent = dataclasses.replace(PROGRAM, name="absent")
    monkeypatch.setattr(doctor, "all_programs", lambda _: [PROGRAM, absent])
    monkeypatch.setattr(doctor, "find_npu", lambda: PciNpu(NPU2, "nowhere", None))
    assert "is for npu1" in findings()["bundle"].state
    monkeypatch.setattr(doctor, "find_npu", lambda: None)
    assert findings()["bundle"][1:] == (f"{bundle} holds 1 of 2 programs", None)
    assert "mlir-aie" not in findings()
    (bundle / "sample-linked.xclbin").write_bytes(b"cut")
    assert "npu-ops build --all --target npu1" in findings()["bundle"].fix


def test_a_bundle_grows_and_is_replaced_for_another_chip(root, tmp_path):
    def programs_after(*arguments):
        build("demo", *arguments, "--out", tmp_path / "out")
        return set(json.loads((tmp_path / "out" / MANIFEST).read_text())["programs"])

    assert programs_after("--target", "npu1", "--dtype", "f32") == {"sample-lanes"}
    assert len(programs_after("--target", "npu1", "--dtype", "bf16")) == 2
    assert programs_after("--target", "npu2", "--dtype", "bf16") == {"sample-linked"}


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (linked_sample(NPU2), "is for npu1, and the device is npu2"),
        (dataclasses.replace(PROGRAM, name="other"), "lacks other"),
        (dataclasses.replace(PROGRAM, defines={"NEW": 1}), "another version of the cores"),
    ],
)
def test_a_bundle_for_something_else_is_refused_with_the_command(bundle, program, message):
    command = f'npu-ops build --all --target {program.chip.name} --out "{bundle}"'
    with pytest.raises(BuildError, match=f"{message}.*{re.escape(command)}$"):
        artifacts_for(program)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sample-linked.xclbin", b"cut", "damaged sample-linked.xclbin"),
        ("sample-linked.pdi", None, "missing or damaged sample-linked.pdi"),
        (MANIFEST, None, "no readable"),
        (MANIFEST, b'{"form', "damaged"),
        (MANIFEST, b"[]", "damaged"),
        (MANIFEST, b'{"format": 2}', "has format 2"),
        (MANIFEST, b'{"format": 1, "target": "npu1", "programs": {"sample-linked": 1}}', "damaged"),
    ],
)
def test_a_damaged_bundle_is_refused(bundle, name, content, message):
    (bundle / name).unlink()
    if content is not None:
        (bundle / name).write_bytes(content)
    with pytest.raises(BuildError, match=f"{message}.*rebuild it with"):
        artifacts_for(PROGRAM)
