"""The real mlir-aie. A missing tool raises, so a test fails and never skips."""

import atexit
import json
import math
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from functools import cache
from pathlib import Path

from npu_ops.toolchain.cache import cached
from npu_ops.toolchain.driver import aiecc_folder, allocation_options
from npu_ops.toolchain.tools import warnings_of
from tests.toolchain.golden_files import label
from tests.toolchain.stand_ins import write_peano

REPOSITORY = Path(__file__).parents[1]

_INSTRUCTIONS = ("--get-npu-insts", "--npu-insts-name=insts.bin")
_BUFFER = re.compile(r"aie\.buffer\(%\w*?tile_(\d+)_(\d+)\).*? : memref<([\dx]+)x[a-z]+(\d+)>")
_STACK = re.compile(r"aie\.core\(%tile_(\d+)_(\d+)\).*?stack_size = (\d+)", re.DOTALL)


def tool(name):
    path = shutil.which(name)
    if path is None:
        raise FileNotFoundError(f"conformance needs {name} on PATH; see docs/verification.md")
    return path


def iron_python(code):
    """A command that runs `code` where both `aie` and this checkout can be imported."""
    python = tool(os.environ.get("NPU_OPS_IRON_PYTHON") or sys.executable)
    folders = [sysconfig.get_path("purelib"), str(REPOSITORY)]
    return [python, "-c", f"import site\nfor f in {folders!r}: site.addsitedir(f)\n{code}"]


@cache
def _iron_server():
    """One process serves every program, because `import aie.iron` is slow."""
    command = iron_python("import conformance.iron_server")
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.communicate)
    return server


def real_modules(programs):
    """What real IRON prints for the first of them, with each of `schedules(programs)`."""
    labels = " ".join(map(label, programs))

    def ask(folder):
        server = _iron_server()
        print(labels, file=server.stdin, flush=True)
        reply = json.loads(server.stdout.readline() or '{"error": "it exited"}')
        if "error" in reply:
            raise RuntimeError(f"real IRON failed (is NPU_OPS_IRON_PYTHON set?): {reply['error']}")
        (folder / "modules.json").write_text(json.dumps(reply["modules"]))

    return json.loads((cached("iron", [labels], ask).folder / "modules.json").read_text())


def normalised(mlir):
    command = [tool("aie-opt"), "--mlir-print-op-generic"]
    done = subprocess.run(command, input=mlir, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def aiecc(mlir, *options):
    """The folder of aiecc's outputs. A warning is a failure.

    Equal requests, from any process, share one run.
    """

    def build(folder):
        (folder / "design.mlir").write_text(mlir)
        peano = write_peano(folder / "peano")
        with aiecc_folder() as work:
            command = [tool("aiecc"), "design.mlir", "--no-progress", f"--peano={peano}"]
            command += [f"--tmpdir={work}", *options]
            warnings = warnings_of(f"aiecc {folder.name}", command, folder)
        assert not warnings, warnings

    return cached("aiecc", [mlir, options], build).folder


def instruction_stream(mlir):
    return (aiecc(mlir, *_INSTRUCTIONS) / "insts.bin").read_bytes()


def built_without_cores(program, mlir):
    """Placed, allocated, routed and packaged, with zeros for each core's code."""
    outputs = ["--get-xclbin", "--xclbin-name=design.xclbin", "--get-pdi", "--pdi-name=design.pdi"]
    outputs += [*_INSTRUCTIONS, "--get-input-with-addresses"]
    return aiecc(mlir, *outputs, *allocation_options(program, tool("aiecc")))


def allocated_bytes(program, mlir):
    """In the fullest core and the fullest mem tile, as aiecc has allocated them."""
    text = (built_without_cores(program, mlir) / "input_with_addresses.mlir").read_text()
    used = Counter()
    for column, row, shape, bits in _BUFFER.findall(text):
        used[column, row] += math.prod(map(int, shape.split("x"))) * int(bits) // 8
    for column, row, stack_bytes in _STACK.findall(text):
        used[column, row] += int(stack_bytes)
    return (
        max(size for (_, row), size in used.items() if row != "1"),
        max((size for (_, row), size in used.items() if row == "1"), default=0),
    )
