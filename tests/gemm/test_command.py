"""`npu-ops run gemm` and `npu-ops run conv2d`."""

import numpy as np
import pytest
from typer.testing import CliRunner

from npu_ops.cli.main import make_app
from tests.gemm.oracle import assert_within, convolved, sample, wide


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_line(line, **shapes):
        random = np.random.default_rng(0)
        arrays = {name: sample(random, shape, np.float32) for name, shape in shapes.items()}
        for name, array in arrays.items():
            np.save(f"{name}.npy", array)
        arguments = ["run", *line.split(), "--device", "sim:npu1"]
        result = CliRunner().invoke(make_app(), arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return np.load("out.npy"), *map(wide, arrays.values())

    return run_line


def test_gemm(run):
    got, a, b, c, e = run(
        "gemm a.npy b.npy out.npy --transpose-b --c c.npy --alpha 2 --beta -1 "
        "--post leaky-relu:0.5 --post sub:e.npy --position 1 --post clip:-1,1",
        a=(5, 7),
        b=(6, 7),
        c=6,
        e=(5, 1),
    )
    x = 2 * a @ b.T - c
    assert_within(got, np.clip(e - np.where(x < 0, x / 2, x), -1, 1), 1, 1e-5)


def test_conv2d(run):
    got, x, w, b = run(
        "conv2d x.npy w.npy out.npy --bias b.npy --stride 2,1 --padding 1 --post mul:3",
        x=(1, 2, 7, 6),
        w=(3, 2, 3, 3),
        b=3,
    )
    assert_within(got, 3 * (convolved(x, w, (2, 1), (1,) * 4) + b[:, None, None]), 1, 1e-5)


def test_a_scale_for_each_column_or_filter(run):
    got, a, b, s = run("gemm a.npy b.npy out.npy --scale s.npy", a=(5, 7), b=(7, 6), s=6)
    assert_within(got, a @ b * s, 1, 1e-5)
    got, x, w, s = run(
        "conv2d x.npy w.npy out.npy --scale s.npy", x=(1, 2, 5, 5), w=(3, 2, 3, 3), s=3
    )
    assert_within(got, convolved(x, w, (1, 1), (0,) * 4) * s[:, None, None], 1, 1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scalar", "there is no 'scalar'"),
        ("clip:1", "clip takes lo,hi"),
        ("relu:1", "relu takes nothing"),
        ("linear:x", "linear takes numbers"),
        ("add", "add takes operand"),
    ],
)
def test_a_bad_post_op_is_named(run, text, message):
    with pytest.raises(ValueError, match=message):
        run(f"gemm a.npy a.npy out.npy --post {text}", a=(2, 2))
