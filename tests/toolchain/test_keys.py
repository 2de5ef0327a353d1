import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from npu_ops.hardware.chips import NPU1, NPU2
from npu_ops.toolchain.keys import program_key
from tests.toolchain.samples import lanes_sample, linked_design, program_of

REPOSITORY = Path(__file__).parents[2]
PRINT_KEYS = """
from npu_ops.designs.catalog import operators
from npu_ops.hardware.chips import NPU1
from npu_ops.toolchain.keys import digest, program_key
for operator in operators():
    programs = [p for dtype in operator.dtypes for p in operator.programs(NPU1, dtype)]
    print(programs[0].source.parent.name, digest(map(program_key, programs)))
"""


def test_the_key_follows_the_chip_the_defines_and_the_design_s_arguments():
    program = lanes_sample(NPU1)
    others = [
        dataclasses.replace(program, chip=NPU2),
        dataclasses.replace(program, defines={**program.defines, "WIDTH": 1}),
        dataclasses.replace(program, design=lanes_sample(NPU1, in_bytes=2048).design),
        dataclasses.replace(program, design=linked_design),
    ]
    assert program_key(lanes_sample(NPU1)) == program_key(program)
    assert len({program_key(each) for each in (program, *others)}) == 5


def test_the_key_follows_what_a_closure_holds():
    def holding(value):
        return program_key(program_of(lambda iron: value, NPU1))

    assert holding(1) == holding(1) != holding(2)


def test_the_key_follows_every_header_that_is_reached_and_no_other(tmp_path):
    texts = {"a.cc": '#include "b.h"', "b.h": '#if 0\n # include "c.h"', "c.h": '#include "b.h"'}
    for name, text in {**texts, "unused.h": ""}.items():
        (tmp_path / name).write_text(text)
    program = program_of(linked_design, NPU1, source=tmp_path / "a.cc")
    for name in [*texts, "unused.h"]:
        before = program_key(program)
        with (tmp_path / name).open("a") as file:
            file.write("\n// edited")
        assert (program_key(program) != before) == (name in texts)


@pytest.fixture
def installed_copy(tmp_path):
    package = tmp_path / "npu_ops"
    skip = shutil.ignore_patterns("__pycache__")
    shutil.copytree(REPOSITORY / "npu_ops", package, ignore=skip)
    return package


def keys_in(folder):
    command = [sys.executable, "-c", PRINT_KEYS]
    lines = subprocess.check_output(command, cwd=folder, text=True).splitlines()
    return dict(line.split() for line in lines)


def test_keys_survive_a_move_and_windows_line_endings_but_not_an_edit(installed_copy):
    def changed_by_editing(name):
        before = keys_in(installed_copy.parent)
        with (installed_copy / name).open("a") as file:
            file.write("\n\n")
        return {name for name, key in keys_in(installed_copy.parent).items() if key != before[name]}

    for path in installed_copy.rglob("*.*"):
        path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    original = keys_in(REPOSITORY)
    assert keys_in(installed_copy.parent) == original
    assert changed_by_editing("toolchain/iron/mlir.py") == set(original)
    on_lanes = changed_by_editing("designs/lanes.py")
    assert on_lanes
    first = min(on_lanes)
    source = next((installed_copy / "aie_cores" / first).glob("*.cc"))
    assert changed_by_editing(source) == {first}
