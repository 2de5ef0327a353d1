"""The command as a whole: its help, and its errors."""

import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from npu_ops.cli import commands
from npu_ops.cli.main import COMMANDS, main

POOL = "run max-pool2d --kernel-size 2"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Gives the exit status, and the lines of standard output and of standard error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPU_OPS_DEVICE", "sim:npu2")
    np.save("x.npy", np.ones((3, 8, 8), np.float32))
    np.save("doubles.npy", np.ones((3, 8, 8)))
    np.save("grey.npy", np.ones((60, 51, 1), np.float32))
    np.save("words.npy", np.array([["a"]]))
    np.save("pickle.npy", np.array([{}]), allow_pickle=True)
    np.savez("x.npz", np.ones(3))
    Image.new("RGBA", (8, 8)).save("clear.png")
    Path("notes.txt").write_text("hello")
    Path("taken.indices.npy").mkdir()

    def run(line):
        monkeypatch.setattr(sys, "argv", ["npu-ops", *filter(None, line.split(" "))])
        with pytest.raises(SystemExit) as exited:
            main()
        status, (out, error) = exited.value.code, capsys.readouterr()
        error += status if isinstance(status, str) else ""
        return status, out.splitlines(), error.splitlines()

    return run


def test_every_command_is_listed():
    assert {module.name for module in pkgutil.iter_modules(commands.__path__)} == {*COMMANDS}


@pytest.mark.parametrize("line", ["", "-h", "run", *(f"{name} --help" for name in COMMANDS)])
def test_help(command, line):
    status, out, errors = command(line)
    assert (status, errors) == (0, [])
    assert out[0].startswith("Usage: npu-ops")


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version_do_not_wait_for_numpy(option):
    script = "import sys; sys.modules['numpy'] = None; from npu_ops.cli.main import main; main()"
    assert subprocess.check_output([sys.executable, "-c", script, option])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("rnu", "'run'"),
        ("--verbose", "--verbose"),
        ("run max_pool2d x.npy y.npy", "'max-pool2d'"),
        ("run max-pool2d x.npy y.npy", "--kernel-size"),
        (f"{POOL} x.npy", "Missing argument"),
        (f"{POOL} x.npy y.npy z.npy", "z.npy"),
        (f"{POOL} x.npy y.npy --stride 0", "stride must be at least 1"),
        (f"{POOL} x.npy y.npy --padding 99999999999999999999", "the limit"),
        (f"{POOL} x.npy y.npy --out-dtype half-ish", "half-ish"),
        (f"{POOL} x.npy y.npy --device gpu", "no device 'gpu'"),
        (f"{POOL} x.npy y.npy --variant best", "'best'"),
        (f"{POOL} absent.npy y.npy", "absent.npy: No such file"),
        (f"{POOL} two\nlines.npy y.npy", "No such file"),
        (f"{POOL} . y.npy", "cannot read"),
        (f"{POOL} notes.txt y.npy", "notes.txt"),
        (f"{POOL} x.npz y.npy", "x.npz"),
        (f"{POOL} doubles.npy y.npy", "float64"),
        ("run global-avg-pool2d grey.npy y.npy", "grey.npy has shape (60, 51, 1), which may be"),
        (f"{POOL} words.npy y.npy", "array of numbers"),
        (f"{POOL} pickle.npy y.npy", "Python objects"),
        (f"{POOL} x.npy y", "end its name in .npy"),
        (f"{POOL} x.npy .", "it is a folder"),
        (f"{POOL} x.npy absent/y.npy", "folder does not exist"),
        (f"{POOL} x.npy {'y' * 300}.npy", "cannot write yyy"),
        (f"{POOL} clear.png y.jpg", "JPEG does not hold uint8 in 4 channels"),
        (f"{POOL} clear.png y.jpg --return-indices", "JPEG does not hold uint8 in 4 channels"),
        (f"{POOL} x.npy taken.npy --return-indices", "it is a folder"),
        ("run gemm x.npy x.npy y.png", "writes .npy"),
        ("run gemm x.npy x.npy y.npy --alpha big", "--alpha"),
        ("run gemm x.npy x.npy y.npy --post softmax", "softmax"),
        ("run gemm x.npy x.npy y.npy --post add:absent.npy", "absent.npy"),
        ("run conv2d x.npy x.npy y.npy", "weight has shape"),
        ("run scatter-nd x.npy x.npy x.npy y.npy", "integer type"),
        ("run grid-dropout clear.png y.png", "--grid or --box"),
        ("run grid-dropout clear.png y --grid 2", "end its name in .npy"),
        ("run grid-dropout clear.png y.png --grid 2 --seed -1", "--seed"),
        ("run onnx notes.txt", "notes.txt"),
        ("explain gemm 99999x99999 99999x2", "the limit"),
        ("explain gemm 4x4:f33 4x4", "f33"),
        ("explain gemm 4x4 4x4 --target npu3", "npu3"),
        ("explain gemm 4x4 4x4 --timeline absent/t.json", "folder does not exist"),
        ("export gemm 4x4 4x4 --out .", "in use"),
        ("build softmax", "softmax"),
        ("build pool --emit elf", "elf"),
        ("build scatter --dtype f32 --emit mlir --out notes.txt", "notes.txt"),
        ("bench nothing-by-this-name", "nothing-by-this-name"),
        ("simulate absent.mlir", "absent.mlir"),
        ("simulate clear.png", "not MLIR"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause_and_leaves_no_file(command, line, cause):
    before = set(Path().rglob("*"))
    status, _, (message,) = command(line)
    assert status and message.startswith("npu-ops: ") and cause in message, message
    assert set(Path().rglob("*")) == before


def test_dropout_takes_a_grey_array_as_channels_last(command):
    status, _, _ = command("explain grid-dropout grey.npy --grid 2 --no-time")
    assert not status


@pytest.mark.parametrize(("layout", "shape"), [("NHWC", (1, 1, 1)), ("NCHW", (60, 1, 1))])
def test_a_layout_settles_what_a_grey_array_is(command, layout, shape):
    status, _, _ = command(f"run global-avg-pool2d grey.npy y.npy --layout {layout}")
    assert not status and np.load("y.npy").shape == shape
