"""A build whose cores do not fit, provoked with stand-in tools, mends itself or fails."""

import json
import re
import shutil
import subprocess

import pytest

from npu_ops.cli.commands.build import _xclbin as build_into_bundle
from npu_ops.designs.catalog import all_programs
from npu_ops.hardware.chips import NPU1, PROGRAM_BYTES
from npu_ops.hardware.errors import BuildError
from npu_ops.simulator.image import NO_CLANG, clang
from npu_ops.toolchain.artifacts import artifacts_for
from npu_ops.toolchain.bundle import MANIFEST
from npu_ops.toolchain.cache import clear, entries
from npu_ops.toolchain.driver import core_flags
from npu_ops.toolchain.elf import stack_depths
from npu_ops.toolchain.installation import find_toolchain
from npu_ops.toolchain.memory import spans_banks
from tests.toolchain.samples import linked_sample
from tests.toolchain.stand_ins import core_elf, kernels_object, write_aiecc

# Its workers alternate: `first` with a stack of 2048 B, and `second` with 4096 B.
PROGRAM = linked_sample(NPU1)
NO_PROMISES = "-DNO_LOOP_PROMISES"
TOO_MUCH = PROGRAM_BYTES + 16
needs_clang = pytest.mark.skipif(not clang(), reason=NO_CLANG)


def peano_gives(root, option="", code_bytes=2048, **frames):
    """What the stand-in makes once it has been given this option."""
    folder = root / "peano" / option
    folder.mkdir(exist_ok=True)
    (folder / "core.elf").write_bytes(core_elf(code_bytes))
    (folder / "kernels.o").write_bytes(kernels_object(frames))


def stacks_of(artifacts):
    return [int(n) for n in re.findall(r"stack_size = (\d+)", artifacts.xclbin.read_text())]


def compilations(root):
    return (root / "peano/calls").read_text().splitlines()


def notes(caplog):
    return [each.partition("npu1: ")[2] for each in caplog.messages if "building" not in each]


def test_frames_that_fit_leave_the_design_alone(root, caplog):
    peano_gives(root, first=1792, second=3840)
    assert stacks_of(artifacts_for(PROGRAM)) == [2048, 4096] * 2
    assert "-fstack-size-section" in compilations(root)[0]
    assert notes(caplog) == []


def test_a_large_frame_raises_the_stack_of_only_the_cores_that_call_it(root, caplog):
    peano_gives(root, first=3000, second=64)
    for _ in range(2):
        assert stacks_of(artifacts_for(PROGRAM)) == [3264, 4096] * 2
    assert notes(caplog) == ["its stack is raised to 3264 B"]


def test_a_stack_that_l1_cannot_hold_is_never_linked(root):
    peano_gives(root, first=65000)
    with pytest.raises(
        BuildError, match="even when compiled for size, a stack of 65280 B overfills"
    ):
        artifacts_for(PROGRAM)
    assert not (root / "bin/aiecc.calls").exists()
    assert entries() == []


def test_a_stack_that_l1_cannot_hold_may_shrink_without_loop_promises(root, caplog):
    peano_gives(root, first=65000)
    peano_gives(root, NO_PROMISES, first=1000)
    assert stacks_of(artifacts_for(PROGRAM)) == [2048, 4096] * 2
    assert re.fullmatch("it is compiled without loop promises .* overfills L1.*", *notes(caplog))


def test_a_frame_of_unknown_size_is_never_linked(root):
    peano_gives(root, first=None)
    with pytest.raises(BuildError, match="the stack of first has no bound"):
        artifacts_for(PROGRAM)
    assert not (root / "bin/aiecc.calls").exists()


def test_the_stack_that_a_later_aiecc_measures_is_given(root):
    complaint = "error: stack_size = 2048 is insufficient: this core needs 2100 bytes"
    write_aiecc(root, f'grep -q "stack_size = 2048" "$1" && echo "{complaint}" && exit 1')
    assert stacks_of(artifacts_for(PROGRAM)) == [2112, 4096] * 2
    write_aiecc(root, f'echo "{complaint}"; exit 1')
    with pytest.raises(BuildError, match="aiecc failed: error: stack_size"):
        artifacts_for(PROGRAM, opt_level=1)


@pytest.mark.parametrize(
    ("option", "remedy", "attempts"),
    [(NO_PROMISES, "without loop promises", 2), ("-Os", "for size", 3)],
)
def test_code_that_overflows_is_rebuilt_and_the_user_is_told_once(
    root, tmp_path, caplog, option, remedy, attempts
):
    peano_gives(root, code_bytes=TOO_MUCH)
    peano_gives(root, option, code_bytes=PROGRAM_BYTES)
    assert [artifacts_for(PROGRAM).built for _ in range(2)] == [True, False]
    build_into_bundle(find_toolchain(), None, tmp_path / "bundle", PROGRAM)
    assert len(compilations(root)) == attempts
    (note,) = notes(caplog)
    assert note.startswith(f"it is compiled {remedy} and may be slower, as a core has {TOO_MUCH} B")
    record = json.loads((tmp_path / "bundle" / MANIFEST).read_text())["programs"][PROGRAM.name]
    assert (record["notes"], record["memory"]["program_bytes"]) == ([note], PROGRAM_BYTES)


def test_a_mended_bundle_loads_with_no_toolchain_or_cache(root, tmp_path, monkeypatch):
    peano_gives(root, code_bytes=TOO_MUCH)
    peano_gives(root, "-Os", first=3000)
    build_into_bundle(find_toolchain(), 1, tmp_path / "bundle", PROGRAM)
    shutil.rmtree(root)
    clear()
    monkeypatch.setenv("NPU_OPS_BUNDLE", str((tmp_path / "bundle").rename(tmp_path / "moved")))
    assert stacks_of(artifacts_for(PROGRAM)) == [3264, 4096] * 2


def test_code_that_never_fits_is_never_offered(root):
    peano_gives(root, code_bytes=TOO_MUCH)
    with pytest.raises(BuildError, match=f"even when compiled for size, a core has {TOO_MUCH} B"):
        artifacts_for(PROGRAM)
    assert entries() == []


def test_an_overflow_that_a_later_linker_reports_is_mended_too(root, caplog):
    complaint = "ld.lld: error: section '.text' will not fit in region 'program': overflowed by 8"
    write_aiecc(root, f'grep -q -- -Os "{root}/peano/calls" || {{ echo "{complaint}"; exit 1; }}')
    artifacts_for(PROGRAM)
    assert re.fullmatch("it is compiled for size .* region 'program'.*", *notes(caplog))


def test_each_distinct_warning_of_aiecc_is_shown_once(root, caplog):
    write_aiecc(root, 'for n in 1 2; do echo "x.mlir:$n:3: warning: banks meet" >&2; done')
    artifacts_for(PROGRAM), artifacts_for(PROGRAM)
    assert notes(caplog) == ["aiecc warns: banks meet"]


def test_only_a_program_with_a_buffer_past_a_bank_is_laid_out_in_sequence(root):
    for program in (PROGRAM, next(filter(spans_banks, all_programs(NPU1)))):
        artifacts_for(program)
    calls = (root / "bin/aiecc.calls").read_text().splitlines()
    assert ["--alloc-scheme=basic-sequential" in call for call in calls] == [False, True]


def compiled_by_clang(folder, source, *options):
    """With Peano's options, for another 32-bit target."""
    (folder / "cores.cc").write_text(source)
    command = [*clang().command, *core_flags(PROGRAM, 2), "--target=riscv32", *options]
    subprocess.run([*command, "-w", "cores.cc", "-o", "out"], cwd=folder, check=True)
    return folder / "out"


@needs_clang
def test_depths_follow_the_calls_of_a_real_object(tmp_path):
    source = """
    #define WORK(words, call) { volatile int x[words]; x[n] = call; return x[1]; }
    extern "C" {
    int routine(int);
    [[gnu::noinline]] static int leaf(int n) WORK(300, n)
    [[gnu::noinline]] int shallow(int n) WORK(20, routine(n))
    int kernel(int n) WORK(50, leaf(n) + shallow(n))
    int recursive(int n) WORK(9, n ? recursive(n - 1) : 0)
    int unsized(int n) WORK(n, n)
    }"""
    depths = stack_depths(compiled_by_clang(tmp_path, source, "-c", "-fstack-usage"))
    usage = re.findall(r"(leaf|shallow|kernel)\w*\t(\d+)", (tmp_path / "out.su").read_text())
    frames = {name: int(size) for name, size in usage}
    assert depths["kernel"] == frames["kernel"] + frames["leaf"] > 1400
    assert depths["shallow"] == frames["shallow"] + 128
    assert depths["recursive"] == depths["unsized"] == float("inf")


@needs_clang
def test_a_masked_sign_stays_an_integer_operation(tmp_path):
    source = """
    using Floats = float __attribute__((vector_size(64)));
    using Bits = int __attribute__((vector_size(64)));
    void kernel(Floats *in, Bits *out) { *out = Bits(*in + *in) & 0x7fffffff; }"""
    assert "fabs" not in compiled_by_clang(tmp_path, source, "-S", "-emit-llvm").read_text()
    plain = [*clang().command, "-O2", "-S", "-emit-llvm", "cores.cc", "-o", "-"]
    assert "llvm.fabs.v16f32" in subprocess.check_output(plain, cwd=tmp_path, text=True)
