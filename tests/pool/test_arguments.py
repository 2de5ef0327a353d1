"""Bad arguments, unusual arrays, `out=` and the command line."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.cli.operators.pooling import CALLS
from tests.pool.oracle import BF16, F16, F32, U8, check, pool, random_image

IMAGE = np.ones((1, 4, 4), F32)


@pytest.mark.parametrize(
    ("name", "x", "options", "error", "message"),
    [
        ("max", IMAGE[0], {}, ValueError, "must be NCHW or CHW"),
        ("max", IMAGE.astype(float), {}, TypeError, "x is float64"),
        ("max", IMAGE[:, :0], {}, ValueError, "nothing to pool"),
        ("max", IMAGE, {"kernel_size": 5}, ValueError, "spans 5 rows and the padded image has 4"),
        ("max", IMAGE, {"kernel_size": 0}, ValueError, "at least 1"),
        ("max", IMAGE, {"stride": 1.0}, TypeError, "made of integers"),
        ("max", IMAGE, {"padding": (1, 1, 1)}, ValueError, "top, left, bottom, right"),
        ("max", IMAGE, {"padding": 2**20}, ValueError, "the limit is"),
        ("max", IMAGE, {"layout": "HWNC"}, ValueError, "use one of NCHW, NHWC"),
        ("max", IMAGE, {"out_dtype": F16}, TypeError, "out_dtype is float16"),
        ("max", IMAGE, {"out": np.ones((1, 2, 3), F32)}, ValueError, "out has shape"),
        ("avg", IMAGE, {"padding": 2, "count_include_pad": False}, ValueError, "wholly in the pad"),
        ("rms", IMAGE.astype(U8), {}, TypeError, "pass out_dtype='float32'"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(name, x, options, error, message):
    with npu.profile() as profile, pytest.raises(error, match=f"^{name}_pool2d: .*{message}"):
        getattr(npu, f"{name}_pool2d")(x, **{"kernel_size": 2} | options, device="sim:npu2")
    assert profile.dispatches == 0


VIEWS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, :, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "inside-a-word": lambda x: x.reshape(-1)[1:36].reshape(1, 5, 7),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_of_a_device_buffer(view, device):
    x = npu.asarray(random_image((3, 5, 7), F16), device=device)
    check("max", VIEWS[view](x), 2, 1, device=device)


def test_byte_swapped_input(device):
    x = random_image((2, 5, 7), F32)
    result = npu.max_pool2d(x.astype(F32.newbyteorder()), 2, device=device)
    np.testing.assert_array_equal(result, pool("max", x, 2)[0])


def test_an_empty_batch(device):
    values, indices = npu.max_pool2d(
        np.ones((0, 3, 4, 4), F16), 2, return_indices=True, device=device
    )
    assert (values.shape, values.dtype, indices.shape) == ((0, 3, 2, 2), F16, (0, 3, 2, 2))


@pytest.mark.parametrize("width", [7, 30_001])
@pytest.mark.parametrize("start", [4, 5])
def test_no_byte_outside_out_changes(start, width, device):
    x = random_image((1, 3, width), U8)
    whole = npu.asarray(np.full(x.size + 12, 77, U8), device=device)
    out = whole[start : start + x.size].reshape(x.shape)
    assert npu.max_pool2d(x, 3, 1, 1, out=out, device=device) is out
    np.testing.assert_array_equal(out, pool("max", x, 3, 1, 1)[0])
    assert {*whole[:start], *whole[start + x.size :]} == {77}


def test_out_may_be_the_input(device):
    x = npu.asarray(random_image((2, 200, 200), F32), device=device)
    expected, _ = pool("max", x, 3, 1, 1)
    np.testing.assert_array_equal(npu.max_pool2d(x, 3, 1, 1, out=x, device=device), expected)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)
def test_every_option_is_on_the_command_line(call):
    of_function = inspect.signature(getattr(npu, call.__name__)).parameters
    assert {*inspect.signature(call).parameters, "out", "device"} == {*of_function}


def command(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-c", "from npu_ops.cli.main import main; main()", "run", *arguments],
        env=os.environ | {"NPU_OPS_DEVICE": "sim:npu2"} | environment,
        capture_output=True,
        text=True,
        check=False,
    )


def test_the_command_passes_its_options_on(tmp_path):
    x = random_image((3, 9, 10), F16)
    np.save(tmp_path / "x.npy", np.moveaxis(x, 0, -1))
    options = "--kernel-size 3,2 --stride 2 --padding 1,0,0,1 --dilation 1,2 --ceil-mode"
    options += " --return-indices --layout nhwc --out-dtype f32 --variant generic-max"
    done = command("max-pool2d", tmp_path / "x.npy", tmp_path / "y.npy", *options.split())
    assert done.returncode == 0, done.stderr
    expected = pool("max", x, (3, 2), 2, (1, 0, 0, 1), (1, 2), ceil_mode=True, return_indices=True)
    for name, wanted in zip(("y.npy", "y.indices.npy"), expected, strict=True):
        np.testing.assert_array_equal(
            np.moveaxis(np.load(tmp_path / name), -1, 0), wanted, strict=True
        )


@pytest.mark.parametrize(
    ("x", "kernel_size", "message"),
    [
        (IMAGE[0], "2", "must be NCHW"),
        (IMAGE.astype(complex), "2", "complex128"),
        (IMAGE, "9", "spans 9 rows"),
        (IMAGE, "two", "--kernel-size takes integers"),
        (None, "2", "x.npy"),
        (IMAGE, "2", "no-such-compiler"),
    ],
)
def test_the_command_fails_in_one_line_and_writes_nothing(x, kernel_size, message, tmp_path):
    if x is not None:
        np.save(tmp_path / "x.npy", x)
    paths = tmp_path / "x.npy", tmp_path / "y.npy"
    cold = {"CXX": "no-such-compiler", "NPU_OPS_CACHE": str(tmp_path / "cache")}
    done = command("avg-pool2d", *paths, "--kernel-size", kernel_size, **cold)
    (line,) = done.stderr.splitlines()
    assert done.returncode != 0
    assert message in line
    assert not list(tmp_path.glob("*y.npy*"))


def test_a_second_process_builds_nothing():
    npu.max_pool2d(IMAGE, 2, device="sim:npu2")
    script = (
        "import numpy as np, npu_ops as npu\n"
        "with npu.profile(timed=False) as p:\n"
        "    npu.max_pool2d(np.ones((5, 31, 17), 'f4'), 3, device='sim:npu2')\n"
        "print(p.dispatches, p.builds)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1", "0"]


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("shape", [(1, 64, 112, 112), (2, 512, 7, 7)], ids=str)
def test_channels_last_results_are_pooled_where_they_lie(shape, layout, dtype, device):
    x = random_image(shape, dtype)
    lying = npu.asarray(np.ascontiguousarray(x.transpose(0, 2, 3, 1)), device=device)

    @npu.compile
    def step(image):
        pooled = npu.max_pool2d(image, 3, 2, 1, layout=layout, device=device)
        return pooled, npu.global_max_pool2d(pooled, layout=layout, device=device)

    with npu.profile(timed=False) as profile:
        results = step(lying if layout == "NHWC" else lying.transpose(0, 3, 1, 2))
    assert (profile.host_bytes, profile.copied_bytes, profile.dispatches) == (0, 0, 1)
    pooled, greatest = (r.transpose(0, 3, 1, 2) if layout == "NHWC" else r for r in results)
    assert pooled.transpose(0, 2, 3, 1).flags.c_contiguous
    np.testing.assert_array_equal(pooled, pool("max", x, 3, 2, 1)[0])
    np.testing.assert_array_equal(greatest, x.max((2, 3), keepdims=True))
