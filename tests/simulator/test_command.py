"""`npu-ops simulate`."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from npu_ops.cli.main import main
from npu_ops.simulator.image import clang
from tests.simulator.sketch import CORE, MEM, SHIM, through_one_core

DATA = np.arange(32, dtype=np.int32)
KERNEL = """
#include "factor.h"
extern "C" void scale(int *in, int *out) {
  for (int i = 0; i < 16; ++i) out[i + SLIP] = FACTOR * in[i];
}
"""
USUAL = "design.mlir scale.cc -I headers -DSLIP=0 --in in.npy --out out.npy"


@pytest.fixture
def sketch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers" / "factor.h").write_text("#define FACTOR 3")
    (tmp_path / "scale.cc").write_text(KERNEL)
    for name, array in {"in": DATA, "short": DATA[1:], "float": DATA.astype("f4")}.items():
        np.save(name, array)
    sketch = through_one_core()
    sketch.kernel("scale")
    sketch.caller("scale")
    sketch.stream(len(DATA))
    return sketch


@pytest.fixture
def simulate(sketch, tmp_path, monkeypatch):
    def run(arguments):
        """What it exits with: 0, or the message."""
        (tmp_path / "design.mlir").write_text(sketch.mlir())
        monkeypatch.setattr(sys, "argv", ["npu-ops", "simulate", *arguments.split()])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code

    return run


@pytest.mark.parametrize("saved", [DATA, np.asfortranarray(DATA.reshape(4, 8).astype(">u4"))])
def test_it_runs_a_design_with_its_kernels(simulate, saved, capsys):
    np.save("in", saved)
    assert simulate(USUAL) == 0
    assert np.array_equal(np.load("out.npy"), 3 * DATA)
    *lines, timing = capsys.readouterr().out.splitlines()
    assert lines == ["out.npy: int32 [32]", "simulated on 1 core(s) of npu2"]
    assert timing.startswith(
        "modelled 6" if clang() else "no time is modelled: modelling time needs"
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("in.npy", "short.npy", "argument 0 takes 32 of int32, and its array has 31 of int32"),
        ("in.npy", "float.npy", "its array has 32 of float32"),
        ("--in in.npy", "", "the design reads 1 array(s), not 0"),
        ("--out out.npy", "", "the design writes 1 array(s)"),
        ("design.mlir", "scale.cc", "not MLIR in generic form"),
        ("design.mlir", "in.npy", "not MLIR in generic form"),
        ("design.mlir", "absent.mlir", "absent.mlir"),
        ("-I headers", "", "factor.h"),
        ("SLIP=0", "SLIP", "in scale: a store outside object 0 of FIFO out"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(simulate, tmp_path, old, new, message):
    error = simulate(USUAL.replace(old, new))
    assert message in error and "\n" not in error
    assert not [*tmp_path.glob("out*"), *tmp_path.glob(".npu-ops*")]


@pytest.mark.skipif(os.name != "posix", reason="it takes POSIX signals")
def test_ctrl_c_twice_stops_a_kernel_that_never_returns(sketch, tmp_path):
    (tmp_path / "design.mlir").write_text(sketch.mlir())
    (tmp_path / "scale.cc").write_text(
        "#include <stdio.h>\n"
        'extern "C" void scale(volatile int *in) { puts("in"); fflush(stdout); for (;;) *in = 0; }'
    )
    # A test run in the background starts with SIGINT ignored.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script += "from npu_ops.cli.main import main; main()"
    command = [sys.executable, "-c", script, "simulate", *USUAL.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"in\n"
            for _ in range(2):
                process.send_signal(signal.SIGINT)
                time.sleep(0.3)
            assert process.wait(30) != 0
        finally:
            process.kill()
    assert not [*tmp_path.glob("out*"), *tmp_path.glob(".npu-ops*")]


def in_a_core(name):
    return lambda sketch: sketch.core((1, 2), lambda b: b.op(name))


@pytest.mark.parametrize(
    ("add", "name"),
    [
        (lambda sketch: sketch.op("aie.packet_flow"), "the op aie.packet_flow"),
        (in_a_core("aie.put_cascade"), "the op aie.put_cascade"),
        (in_a_core("arith.maximumf"), "the op arith.maximumf"),
        (lambda sketch: sketch.fifo("f", [MEM, SHIM], more="iter_count = 2 : i32"), "iter_count"),
        (lambda sketch: sketch.fifo("f", [CORE, SHIM], "8xi4"), "the element type i4"),
        (lambda sketch: setattr(sketch, "device", 1), "device 1, which is neither npu1 nor npu2"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(sketch, simulate, add, name):
    add(sketch)
    assert simulate(USUAL).startswith(f"npu-ops: the simulator does not support {name}")
