"""The driver with real IRON and real aiecc. Only Peano is a stand-in."""

import json
import subprocess

import pytest

from conformance import real_tools
from npu_ops.designs.catalog import operators
from npu_ops.hardware.chips import CHIPS, HOST_BUFFERS
from npu_ops.runtime.instructions import KERNEL_NAME
from npu_ops.toolchain.bundle import MANIFEST, from_bundle
from npu_ops.toolchain.emit import trace
from tests.toolchain.samples import samples
from tests.toolchain.stand_ins import kernels_object, write_peano

pytestmark = pytest.mark.parametrize("chip", CHIPS.values(), ids=CHIPS)


def test_build_raises_a_stack_and_makes_a_bundle_that_loads_in_paths_with_spaces_and_accents(
    chip, tmp_path, monkeypatch
):
    operator, dtype = min(
        ((operator, dtype) for operator in operators() for dtype in operator.dtypes),
        key=lambda pair: len(pair[0].programs(chip, pair[1])),
    )
    home = tmp_path / "José García {0}"
    bundle = home / "bundle"
    monkeypatch.setenv("TMPDIR", str(home))
    monkeypatch.setenv("NPU_OPS_CACHE", str(home / "cache"))
    monkeypatch.setenv("PEANO_INSTALL_DIR", str(write_peano(home / "peano", code_bytes=3072)))
    # With the 256 B that the build allows for start-up code, this frame is 64 B too large.
    worker = trace(operator.programs(chip, dtype)[0]).workers[0]
    frames = {worker.kernels[0].name: worker.stack_size - 192}
    (home / "peano/kernels.o").write_bytes(kernels_object(frames))
    command = real_tools.iron_python("from npu_ops.cli.main import main; main()")
    options = ["--target", chip.name, "--dtype", dtype.name, "--out", bundle, "-O1"]
    subprocess.run([*command, "build", operator.name, *options], check=True)

    records = json.loads((bundle / MANIFEST).read_text())["programs"]
    for program in operator.programs(chip, dtype):
        assert records[program.name]["memory"]["program_bytes"] == 3072
        raised = worker.stack_size + 64
        assert records[program.name]["notes"] == [f"its stack is raised to {raised} B"]
        assert f"stack_size = {raised}" in (bundle / f"{program.name}.mlir").read_text()
        xclbin = from_bundle(bundle, program).path("xclbin").read_bytes()
        # The kernel's description is in it as XML.
        for name in (KERNEL_NAME, f"bo{HOST_BUFFERS - 1}"):
            assert f'name="{name}"'.encode() in xclbin


def test_the_array_is_configured_alike_whatever_the_schedule(chip):
    for program in samples(chip):
        modules = real_tools.real_modules([program])
        folders = (real_tools.built_without_cores(program, mlir) for mlir in modules)
        without_a_run, with_one = ((folder / "design.pdi").read_bytes() for folder in folders)
        assert without_a_run == with_one
