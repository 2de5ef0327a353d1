"""`npu-ops export`: a host that has only the files and XRT gets the right values."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from typer.testing import CliRunner

from npu_ops import BuildError
from npu_ops.cli import exported
from npu_ops.cli.calls import Call
from npu_ops.cli.main import make_app
from npu_ops.cli.placement import Placement
from npu_ops.cli.tracing import compile_call
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.dma import linear
from npu_ops.pipeline.graph import call
from npu_ops.pipeline.lowering import Operation
from tests.xrt import pyxrt_double as pyxrt
from tests.xrt.copier import copy_schedule, plan_of
from tests.xrt.machine import Machine

RNG = np.random.default_rng(0)
TO_DEVICE, FROM_DEVICE = pyxrt.xclBOSyncDirection


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    machine = Machine(NPU2, tmp_path)
    monkeypatch.setattr(exported, "artifacts_for", machine.artifacts_for)
    return machine


def export(folder, *arguments):
    command = ["export", *map(str, arguments), "--out", str(folder)]
    result = CliRunner().invoke(make_app(), command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def replay(machine, folder, **tensors):
    """What docs/export.md tells a host to do."""
    call = json.loads((folder / "call.json").read_text())
    device = pyxrt.device(machine.address)

    def loaded(size, file, flags=pyxrt.bo.host_only, group=0):
        buffer = pyxrt.bo(device, size, flags, group)
        buffer.write((folder / file).read_bytes() if file else b"", 0)
        buffer.sync(TO_DEVICE, size, 0)
        return buffer

    def view(place):
        memory = buffers[place["buffer"]].map()
        layout = place["offset_bytes"], place["strides_bytes"]
        return np.ndarray(place["shape"], place["dtype"], memory, *layout)

    sizes = [buffer["bytes"] for buffer in call["buffers"]]
    buffers = [loaded(buffer["bytes"], buffer["contents"]) for buffer in call["buffers"]]
    assert {place["name"] for place in call["inputs"]} == tensors.keys()
    for place in call["inputs"]:
        view(place)[...] = tensors[place["name"]]
        buffers[place["buffer"]].sync(TO_DEVICE, sizes[place["buffer"]], 0)
    for step in call["runs"]:
        assert (folder / step["pdi"]).is_file()
        uuid = device.register_xclbin(pyxrt.xclbin(str(folder / step["xclbin"])))
        kernel = pyxrt.kernel(pyxrt.hw_context(device, uuid), call["kernel"])
        size = (folder / step["instructions"]).stat().st_size
        stream = loaded(size, step["instructions"], pyxrt.bo.cacheable, kernel.group_id(1))
        arguments = [
            call["opcode"],
            stream,
            size,
            loaded(step["control_bytes"], step["parameters"]),
        ]
        for index, offset in (operand.values() for operand in step["operands"]):
            arguments.append(pyxrt.bo(buffers[index], sizes[index] - offset, offset))
        run = pyxrt.run(kernel)
        for index, argument in enumerate(arguments):
            run.set_arg(index, argument)
        run.start()
        assert run.wait(1000) is pyxrt.ert_cmd_state.ERT_CMD_STATE_COMPLETED
    for buffer, size in zip(buffers, sizes, strict=True):
        buffer.sync(FROM_DEVICE, size, 0)
    return [view(place).copy() for place in call["outputs"]]


def test_pooling_as_the_docs_export_it(laptop, tmp_path):
    export(tmp_path / "pool", "max-pool2d", "1x8x28x28:f32", "--kernel-size", 2)
    x = RNG.standard_normal((1, 8, 28, 28), np.float32)
    (y,) = replay(laptop, tmp_path / "pool", x=x)
    np.testing.assert_array_equal(y, x.reshape(1, 8, 14, 2, 14, 2).max(axis=(3, 5)))
    (run,) = json.loads((tmp_path / "pool/call.json").read_text())["runs"]
    assert run["operands"] == [{"buffer": index, "offset_bytes": 0} for index in (0, 1)]


def test_gemm_whose_rows_are_padded(laptop, tmp_path):
    export(tmp_path / "gemm", "gemm", "35x35:i8", "35x35:i8")
    a, b = RNG.integers(-128, 128, (2, 35, 35), np.int8)
    (c,) = replay(laptop, tmp_path / "gemm", a=a, b=b)
    np.testing.assert_array_equal(c, a.astype(np.int32) @ b)


def test_dropout(laptop, tmp_path):
    options = "--box", "1,2,5,7", "--fill", "1,2,3", "--layout", "NHWC"
    export(tmp_path / "dropout", "grid-dropout", "2x17x19x3:u8", *options)
    images = RNG.integers(0, 256, (2, 17, 19, 3), np.uint8)
    (result,) = replay(laptop, tmp_path / "dropout", images=images)
    images[:, 2:7, 1:5] = 1, 2, 3
    np.testing.assert_array_equal(result, images)


def test_scatter_says_which_tensors_are_fixed(laptop, tmp_path):
    rows, updates = np.array([[7], [2], [7]]), RNG.integers(0, 9, (3, 5)).astype(np.float32)
    files = [tmp_path / "rows.npy", tmp_path / "updates.npy"]
    np.save(files[0], rows)
    np.save(files[1], updates)
    said = export(tmp_path / "scatter", "scatter-nd", "9x5:f32", *files, "--reduction", "add")
    assert "given values of: indices, updates" in said
    data = RNG.integers(0, 9, (9, 5)).astype(np.float32)
    (result,) = replay(laptop, tmp_path / "scatter", data=data)
    np.add.at(data, rows[:, 0], updates)
    np.testing.assert_array_equal(result, data)


@dataclass(frozen=True)
class HalfOnTheHost(Operation):
    def lower(self, lowering, inputs, out):
        (x,) = inputs
        gathered = lowering.copy(x[::-1], lowering.empty(x.shape, x.dtype))
        result = lowering.empty((8,), x.dtype)
        halves = [copy_schedule(NPU2, (1 + n, linear(0, 4)), (3, linear(4 * n, 4))) for n in (0, 1)]
        lowering.run(plan_of(NPU2, *halves), [x, gathered, result])
        return [result]


def test_an_input_that_the_host_also_reads_is_not_offered_as_free():
    def half_on_the_host(x):
        return call(HalfOnTheHost(), [x], [((8,), x.dtype)], None, None)[0]

    placement = Placement(compile_call(Call(half_on_the_host, {"x": "4:i32"}), NPU2))
    assert not placement.inputs
    assert [contents is not None for contents in placement.contents] == [True, True, False]


def test_a_shape_cannot_stand_for_a_tensor_that_would_be_fixed(laptop, tmp_path):
    with pytest.raises(ValueError, match="values of indices, so give a file"):
        export(tmp_path / "scatter", "scatter-nd", "9x5:f32", "3x1:i32", "3x5:f32")
    assert not (tmp_path / "scatter").exists()


def test_a_folder_in_use_is_left_alone(laptop, tmp_path):
    (tmp_path / "call.json").write_text("mine")
    with pytest.raises(ValueError, match="is in use"):
        export(tmp_path, "max-pool2d", "1x1x4x4", "--kernel-size", 2)
    assert (tmp_path / "call.json").read_text() == "mine"


def test_a_failed_build_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setenv("NPU_OPS_BUNDLE", str(tmp_path / "no bundle"))
    with pytest.raises(BuildError):
        export(tmp_path / "pool", "max-pool2d", "1x1x4x4", "--kernel-size", 2)
    assert not list(tmp_path.iterdir())
