"""Large calls that go in parts, so that their copies overlap their runs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops import devices, post
from npu_ops.operators.products import parts as product_parts
from npu_ops.pipeline import parts
from npu_ops.pipeline.graph import Graph
from tests.gemm.oracle import BF16
from tests.pipeline.test_compile import counted, exact, integers
from tests.xrt.machine import Fault

PLACES = {"new": None, "host": np.asarray, "device": npu.asarray}


@pytest.fixture
def overlapping(device, patch):
    """The simulator, cutting up small calls as an NPU does large ones."""
    simulator = devices.get_device(device)
    patch(simulator, "asynchronous", True)
    patch(parts, "_LEAST_PART_BYTES", 4096)
    patch(product_parts, "_LEAST_ROWS", 32)
    with devices.every_call_on(simulator):
        yield


def overlapped(call):
    """Its result, once it is seen to copy beside a run."""
    graph = Graph(devices.get_device())
    with graph.tracing():
        call()
    assert any(stage.meanwhile for stage in graph.compile().stages)
    got, counts = counted(call)
    assert counts.dispatches > 1
    return got


def small_integers(seed, shape, dtype):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("sizes", "dtype", "precision", "place"),
    [
        ((131, 273, 259), BF16, "highest", "new"),
        ((131, 273, 259), BF16, "fast", "host"),
        ((131, 273, 259), np.int8, "highest", "device"),
        ((131, 67, 259), np.float32, "highest", "new"),
        ((3, 531, 391), BF16, "highest", "new"),
        ((3, 531, 391), BF16, "fast", "device"),
        ((5, 531, 391), np.float32, "highest", "host"),
    ],
)
def test_a_large_b_is_copied_beside_the_runs(overlapping, sizes, dtype, precision, place, order):
    m, k, n = sizes
    a, b = small_integers(0, (m, k), dtype), small_integers(1, (k, n), dtype).copy(order)
    bias, residual = (small_integers(2, shape, np.float32) for shape in ((n,), (m, n)))
    out = PLACES[place] and PLACES[place](np.zeros((m, n), np.float32))
    options = {"alpha": 0.5, "post_ops": [post.relu(), post.add(residual)], "out": out}
    got = overlapped(
        lambda: npu.gemm(a, b, bias, precision=precision, out_dtype=np.float32, **options)
    )
    assert np.array_equal(got, np.maximum(exact(a) @ exact(b) / 2 + bias, 0) + residual)


@pytest.mark.parametrize(("dtype", "factor"), [(BF16, 1), (np.int8, 127)])
def test_parts_of_k_are_summed_before_they_are_rounded(overlapping, dtype, factor):
    """The halves nearly cancel. bf16 cannot hold the sums on the way, nor f32 those of int8."""
    a, b = np.full((2, 4096), factor, dtype), np.full((4096, 9), 127, dtype)
    b[2048:], b[0] = -127, 126
    assert np.array_equal(exact(overlapped(lambda: npu.gemm(a, b))), np.full((2, 9), -factor))


def test_a_batch_of_products_is_cut_along_both_factors(overlapping):
    a, b = integers(0, 37, 9, 20), integers(1, 37, 20, 11)
    got = overlapped(lambda: npu.gemm(a, b, out_dtype=np.float32))
    assert np.array_equal(got, exact(a) @ exact(b))


@pytest.mark.parametrize(
    ("images", "channels", "filters", "groups", "layout", "place"),
    [
        (21, 9, 6, 1, "NCHW", "new"),
        (21, 16, 8, 2, "NHWC", "host"),
        (21, 16, 16, 16, "NHWC", "new"),
        (1, 13, 301, 1, "NCHW", "new"),
        (2, 3, 300, 1, "NHWC", "device"),
        (2, 13, 300, 1, "NCHW", "host"),
    ],
)
def test_a_convolution_is_cut_along_its_batch_or_its_filters(
    overlapping, images, channels, filters, groups, layout, place
):
    shapes = (images, channels, 6, 7), (filters, channels // groups, 3, 3), (filters,)
    x, weight, bias = (small_integers(n, shape, BF16) for n, shape in enumerate(shapes))
    tensors = (torch.from_numpy(exact(each)) for each in (x, weight, bias))
    axes = ["NCHW".index(axis) for axis in layout]
    expected = torch.conv2d(*tensors, padding=1, groups=groups).numpy().transpose(axes)
    x = np.ascontiguousarray(x.transpose(axes))
    out = PLACES[place] and PLACES[place](np.zeros(expected.shape, np.float32))
    options = {"groups": groups, "layout": layout, "out_dtype": np.float32, "out": out}
    assert np.array_equal(
        overlapped(lambda: npu.conv2d(x, weight, bias, 1, 1, **options)), expected
    )


@pytest.mark.parametrize("out", [None, np.asarray, npu.asarray], ids=["new", "host", "device"])
@pytest.mark.parametrize("fault", [Fault.NONE, Fault.TIMEOUT, Fault.REFUSED], ids=lambda f: f.name)
def test_a_large_call_copies_while_it_runs(laptop, patch, monkeypatch, out, fault):
    monkeypatch.setenv("NPU_OPS_DEVICE", "npu")
    patch(parts, "_LEAST_PART_BYTES", 1024)
    a, b, c = integers(0, 301, 32), integers(1, 32, 22), integers(2, 301, 22)
    out = out and out(np.zeros((301, 22), BF16))
    npu.gemm(a, b, c, out=out)
    laptop.faults.extend([Fault.NONE, fault])
    copied = []
    with npu.profile(timed=False) as counts:
        laptop.during_run = lambda: copied.append(counts.copied_bytes)
        got = npu.gemm(a, b, c, out=out)
    assert np.array_equal(exact(got), exact(a) @ exact(b) + exact(c))
    assert counts.dispatches > 3
    assert copied[0] < copied[1] < counts.copied_bytes


@given(
    st.integers(2, 21),
    st.sampled_from([None, np.asarray, npu.asarray]),
    st.sampled_from(["no batch", "batch of one", "whole batch", "pool"]),
)
def test_parts_of_any_size_make_up_the_call(laptop, patch, count, place, operand):
    patch(parts, "_LEAST_PART_BYTES", 16)
    a, b, c = integers(0, count, 3, 3, 3), integers(1, 3, 3), integers(2, count, 3, 3, 3)
    with devices.every_call_on(devices.get_device("npu")):
        out = place and place(np.zeros_like(a))
        if operand == "pool":
            got, expected = npu.max_pool2d(a, 1, layout="NCHW", out=out), exact(a)
        else:
            c = {"no batch": c[0], "batch of one": c[:1], "whole batch": c}[operand]
            got, expected = npu.gemm(a, b, c, out=out), exact(a) @ exact(b) + exact(c)
    assert np.array_equal(exact(got), expected)


def test_the_host_does_not_write_beside_a_run_in_the_same_cache_line(laptop, patch):
    """Of three parts of 54 bytes, only the last can be written by the array where it belongs."""
    patch(parts, "_LEAST_PART_BYTES", 16)
    x, out = integers(0, 3, 3, 3, 3), npu.empty((3, 3, 3, 3), BF16, device="npu")
    graph = Graph(devices.get_device("npu"))
    with graph.tracing():
        npu.max_pool2d(x, 1, layout="NCHW", out=out)
    stages = graph.compile().stages
    for stage in stages:
        by_host, by_array = (
            {view.buffer for task in tasks for view in task.writes}
            for tasks in (stage.meanwhile, stage.on_array)
        )
        assert not by_host & by_array
    assert any(stage.meanwhile for stage in stages)


def test_a_large_call_past_the_pinning_budget(laptop, patch, monkeypatch):
    monkeypatch.setitem(devices._opened, "npu", laptop.open(pinning_budget_bytes=0))
    patch(parts, "_LEAST_PART_BYTES", 4096)
    a, b, out = integers(0, 301, 32), integers(1, 32, 22), np.zeros((301, 22), BF16)
    npu.gemm(a, b, out=out, device="npu")
    assert np.array_equal(exact(out), exact(a) @ exact(b))


def test_ctrl_c_in_a_copy_waits_for_the_run_beside_it(laptop, patch):
    patch(parts, "_LEAST_PART_BYTES", 1024)
    a, b = integers(0, 300, 32), npu.pack(integers(1, 32, 32), device="npu")
    expected, runs_before, copyto = npu.gemm(a, b, device="npu"), laptop.runs, np.copyto

    def interrupted(*arguments, **options):
        if laptop.runs == runs_before + 2:
            raise KeyboardInterrupt
        copyto(*arguments, **options)

    with pytest.MonkeyPatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(np, "copyto", interrupted)
        npu.gemm(a, b, device="npu")
    assert np.array_equal(npu.gemm(a, b, device="npu"), expected)
