"""The pyxrt double against real pyxrt and XRT's headers, neither of which needs an NPU."""

import enum
import inspect
import json
import os
import re
import subprocess
import sys
import typing
from functools import cache

import pytest

from conformance import real_tools
from npu_ops.hardware.chips import HOST_BUFFERS, NPU2
from npu_ops.runtime.instructions import KERNEL_NAME
from npu_ops.toolchain.emit import emit_mlir
from tests.xrt import pyxrt_double
from tests.xrt.schedules import wired_program

# pybind11 keeps signatures only in docstrings.
DESCRIBE = """
def describe(owner):
    if isinstance(owner, type) and hasattr(owner, "__members__"):
        return {name: member.value for name, member in owner.__members__.items()}
    if isinstance(owner, (type, type(pyxrt))):
        names = [name for name in vars(owner) if name == "__init__" or name[0] != "_"]
        return {name: describe(getattr(owner, name)) for name in names}
    return owner.__doc__ if callable(owner) else getattr(owner, "value", None)
result = describe(pyxrt)
"""
CLASSES = {
    name: value
    for name, value in vars(pyxrt_double).items()
    if inspect.isclass(value) and value.__module__ == pyxrt_double.__name__
}
SPELLINGS = {"SupportsInt": "int", "Buffer": "bytes", "buffer": "bytes", "capsule": "CapsuleType"}


@cache
def real_pyxrt(code):
    python = real_tools.tool(os.environ.get("NPU_OPS_XRT_PYTHON") or sys.executable)
    script = f"import json, pyxrt\n{code}\nprint(json.dumps(result))"
    done = subprocess.run([python, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, f"is NPU_OPS_XRT_PYTHON set? {done.stderr}"
    return json.loads(done.stdout)


def plain(type_name):
    """`pyxrt.bo.flags` and C++'s `xrt::bo::flags` are both `flags`."""
    last = re.split(r"\.|::", type_name.split(" | ")[0].strip())[-1]
    return SPELLINGS.get(last, last)


def real_signatures(docstring):
    return [
        ([plain(item.partition(": ")[2]) for item in arguments.split(", ")[1:]], plain(returned))
        for arguments, returned in re.findall(r"\((self: .*)\) -> (\S+)", docstring)
    ]


def double_signatures(method):
    for form in typing.get_overloads(method) or [method]:
        signature = inspect.signature(form)
        _, *parameters = signature.parameters.values()
        returned = signature.return_annotation
        yield (
            [plain(parameter.annotation) for parameter in parameters],
            "None" if returned is signature.empty else plain(returned),
        )


def check(ours, theirs):
    if issubclass(ours, enum.Enum):
        assert {member.name: member.value for member in ours}.items() <= theirs.items()
        return
    for name, value in vars(ours).items():
        if name.startswith("_") and name != "__init__":
            continue
        if inspect.isclass(value):
            check(value, theirs[name])
        elif isinstance(value, enum.Enum):
            assert value.value == theirs[name]
        else:
            for signature in double_signatures(value):
                assert signature in real_signatures(theirs[name]), name


@pytest.mark.parametrize("name", CLASSES)
def test_the_double_has_only_names_and_signatures_that_pyxrt_has(name):
    check(CLASSES[name], real_pyxrt(DESCRIBE)[name])


def test_a_state_that_pyxrt_has_no_name_for_can_still_be_compared():
    running = "state = pyxrt.ert_cmd_state(3)\nresult = [state.value, type(state.name).__name__]"
    assert real_pyxrt(running) == [3, "str"]


def test_an_xclbin_has_our_kernel_with_room_for_every_host_buffer():
    program = wired_program(NPU2)
    xclbin = real_tools.built_without_cores(program, emit_mlir(program)) / "design.xclbin"
    kernels = f"pyxrt.xclbin({str(xclbin)!r}).get_kernels()"
    found = real_pyxrt(f"result = [[k.get_name(), k.get_num_args()] for k in {kernels}]")
    assert found == [[KERNEL_NAME, 3 + HOST_BUFFERS]]


def test_the_example_host_compiles_against_xrt(tmp_path):
    page = (real_tools.REPOSITORY / "docs" / "export.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```cpp\n(.*?)```", page, re.DOTALL)
    (tmp_path / "host.cc").write_text(example)
    headers = os.environ.get("XRT_INCLUDE", "/opt/xilinx/xrt/include")
    compiler = real_tools.tool(os.environ.get("CXX", "c++"))
    command = [compiler, "-std=c++17", "-Wall", "-Werror", "-isystem", headers, "-c", "host.cc"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
