"""`npu.compile` gives what the plain function gives, in fewer runs."""

import numpy as np
import pytest
import torch

import npu_ops as npu
from npu_ops import post
from tests.gemm.oracle import BF16


def integers(seed, *shape, dtype=BF16):
    """So small that every product and sum here is exact."""
    return np.random.default_rng(seed).integers(-1, 2, shape).astype(dtype)


def exact(array):
    return np.asarray(array, np.float64)


def counted(function, *arguments):
    with npu.profile(timed=False) as counts:
        return function(*arguments), counts


def test_layers_link_into_one_run_with_no_host_work_between_them(device):
    weights = [integers(seed, 24, 24) for seed in range(6)]
    packed = [npu.pack(weight, device=device) for weight in weights]

    @npu.compile
    def layers(x):
        for weight in packed:
            x = npu.gemm(x, weight, post_ops=[post.clip(-2, 2), post.add(x)], device=device)
        return x

    x = npu.asarray(integers(9, 37, 24), device=device)
    expected = exact(x)
    for weight in weights:
        expected = np.clip(expected @ exact(weight), -2, 2) + expected
    for _ in range(2):
        got, counts = counted(layers, x)
        assert np.array_equal(exact(got), expected)
        assert (counts.dispatches, counts.copied_bytes, counts.host_bytes) == (1, 0, 0)


def test_it_sees_changes_to_what_it_closes_over(device):
    weight, scale = integers(0, 8, 8), [1.0]
    step = npu.compile(lambda x: npu.gemm(x, weight, alpha=scale[0], device=device))
    x = integers(1, 5, 8)
    step(x)
    weight[:] = integers(2, 8, 8)
    scale[0] = 2.0
    assert np.array_equal(exact(step(x)), 2 * exact(x) @ exact(weight))
    weight = integers(3, 8, 4)
    assert np.array_equal(exact(step(x)), 2 * exact(x) @ exact(weight))


def test_an_array_that_the_function_reuses_is_read_as_it_was(device):
    @npu.compile
    def both(x):
        scratch = np.ones((8, 4), BF16)
        first = npu.gemm(x, scratch, device=device)
        scratch *= 2
        return {"first": first, "more": [npu.gemm(x, scratch, device=device), 3]}

    x = integers(1, 5, 8)
    got, sums = both(x), exact(x).sum(axis=1, keepdims=True)
    assert (exact(got["first"]) == sums).all()
    assert (exact(got["more"][0]) == 2 * sums).all()
    assert got["more"][1] == 3


@pytest.mark.parametrize("place", [np.asarray, npu.asarray], ids=["host", "device"])
def test_out_is_written_in_order(device, place, monkeypatch):
    monkeypatch.setenv("NPU_OPS_DEVICE", device)
    closed_over = place(np.zeros((8, 8), BF16))

    def steps(x, same):
        before = npu.gemm(x, x)
        assert npu.gemm(x[:4], x, out=x[4:]).shape == (4, 8)
        npu.gemm(same, np.eye(8, dtype=BF16), out=closed_over)
        return before, npu.gemm(same.T, closed_over * BF16.type(0), before), x

    def run(function):
        x = place(integers(1, 8, 8))
        results = function(x, x[::-1])
        assert results[2] is x
        return [*map(exact, results), exact(closed_over)]

    for got, expected in zip(run(npu.compile(steps)), run(steps), strict=True):
        assert np.array_equal(got, expected)


def test_reshaping_and_slicing_are_addressing(device):
    weight = integers(0, 8, 8)
    packed = npu.pack(weight, device=device)

    def steps(x, multiply):
        heads = multiply(x).reshape(6, 2, 2, 8).transpose(1, 0, 2, 3)
        return multiply(heads[1, ::2]).mT[..., None]

    x = integers(1, 24, 8)
    compiled = npu.compile(lambda x: steps(x, lambda a: npu.gemm(a, packed, device=device)))
    got, counts = counted(compiled, x)
    assert np.array_equal(exact(got), steps(exact(x), lambda a: a @ exact(weight)))
    assert (counts.dispatches, counts.host_bytes) == (1, 0)


@pytest.mark.parametrize(
    "read", [np.asarray, bool, np.exp, lambda y: y + 1, lambda y: y == 0, lambda y: y[[0]], sum]
)
def test_reading_a_traced_array_says_so(read):
    x = integers(0, 4, 4)
    with pytest.raises(TypeError, match=r"being traced by npu\.compile"):
        npu.compile(lambda x: read(npu.gemm(x, x, device="sim:npu2")))(x)


def test_a_traced_array_that_is_kept_is_refused():
    kept, x = [], integers(0, 4, 4)
    npu.compile(kept.append)(x)
    with pytest.raises(TypeError, match="past the end of its function"):
        npu.gemm(kept[0], x, device="sim:npu2")


def test_a_bad_argument_raises_before_anything_is_written():
    def steps(x):
        npu.gemm(x, x, out=x, device="sim:npu2")
        return npu.gemm(x, x[:3], device="sim:npu2")

    x = integers(0, 4, 4)
    with pytest.raises(ValueError, match="gemm: a has shape"):
        npu.compile(steps)(x)
    assert np.array_equal(x, integers(0, 4, 4))


def test_two_devices_are_refused():
    x = integers(0, 4, 4)
    step = npu.compile(lambda x: npu.gemm(npu.gemm(x, x, device="sim:npu1"), x, device="sim:npu2"))
    with pytest.raises(ValueError, match="sim:npu1 and sim:npu2"):
        step(x)


def test_tensors_give_tensors():
    x, weight = (torch.from_numpy(integers(n, 8, 8, dtype=np.float32)).bfloat16() for n in (0, 1))
    got = npu.compile(lambda x: npu.gemm(x, weight, device="sim:npu2"))(x)
    assert torch.equal(got, x @ weight)


def test_operands_in_more_buffers_than_a_run_has(device):
    a, b, c, d = (npu.asarray(integers(seed, 16, 16), device=device) for seed in range(4))
    got = npu.gemm(a, b, c[0], post_ops=post.mul(d), device=device)
    assert np.array_equal(exact(got), (exact(a) @ exact(b) + exact(c[0])) * exact(d))


def test_steps_that_any_family_can_run_stay_with_the_commoner_one(monkeypatch):
    """Only the vision family has depthwise layers, and it has no weights in 4 bits."""
    monkeypatch.setenv("NPU_OPS_DEVICE", "sim:npu2")
    up, down = (npu.pack(integers(0, *shape), bits=4) for shape in ((64, 128), (128, 64)))

    @npu.compile
    def layers(x):
        x = npu.conv2d(x, integers(1, 64, 1, 2, 2), groups=64, layout="NHWC").reshape(4, 64)
        for _ in range(3):
            x = npu.gemm(npu.gemm(npu.rms_norm(x), up), down)
        return x

    assert counted(lambda: layers(integers(2, 1, 3, 3, 64)))[1].dispatches == 2
