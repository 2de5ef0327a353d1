"""A first call, in processes of its own, on a cache or a compiler that is out of the ordinary."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from npu_ops.hardware.errors import BuildError
from npu_ops.simulator.compiler import host_compiler
from npu_ops.toolchain.tools import run_tool
from tests.toolchain.stand_ins import write_tool

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the compiler is a shell script")

FIRST_CALL = "from tests.faults.calls import scatter; scatter('sim:npu1')"


def first_call(**options):
    command = [sys.executable, "-c", FIRST_CALL]
    here = Path(__file__).parents[2]
    return subprocess.Popen(command, cwd=here, stderr=subprocess.PIPE, text=True, **options)


def test_after_a_killed_build_eight_processes_build_once_in_odd_paths(tmp_path, monkeypatch):
    folder, real = tmp_path / "José's {0} files", shlex.join(host_compiler().command)
    stop = folder / "stop"
    # The first compile of kernels kills its whole process group.
    kill = f'case "$*" in *" -c "*) rm "{stop}" 2>/dev/null && kill -KILL 0;; esac'
    write_tool(folder / "c++", f'{kill}\nexec {real} "$@" -O0')
    stop.touch()
    monkeypatch.setenv("CXX", str(folder / "c++"))
    monkeypatch.setenv("NPU_OPS_CACHE", str(folder / "cache é"))
    with first_call(start_new_session=True) as killed:
        assert killed.wait(300) == -signal.SIGKILL

    processes = [first_call() for _ in range(8)]
    said = "".join(process.communicate(timeout=600)[1] for process in processes)
    assert [process.returncode for process in processes] == [0] * 8, said
    assert said.count("building") == 1
    assert not list((folder / "cache é").glob("entries/*.*")), "the killed build's folder stayed"


@pytest.mark.parametrize(("text", "message"), [('"c++', "cannot read CXX"), ("no such", "is no")])
def test_a_compiler_that_cannot_be_run_is_a_build_error(monkeypatch, text, message):
    monkeypatch.setenv("CXX", text)
    with pytest.raises(BuildError, match=message):
        host_compiler()


def test_a_flag_that_defines_no_macro_still_changes_the_key(monkeypatch):
    """Or `make fuzz` could run cores from the cache that were built with no sanitizer."""
    plain = host_compiler().key
    monkeypatch.setenv("NPU_OPS_SIM_FLAGS", "-fsanitize=undefined")
    assert host_compiler().key != plain


def test_a_tool_is_quoted_even_when_its_log_cannot_be_kept(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NPU_OPS_CACHE", str(tmp_path / "file"))
    command = [shutil.which("sh"), "-c", "echo 'error: No space left on device'; exit 1"]
    with pytest.raises(BuildError, match=r"No space left on device \(no log in"):
        run_tool("thing", command)
