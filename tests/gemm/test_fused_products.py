"""Products of few rows that redo a norm, or a second product, in a compiled function."""

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.devices import get_device
from tests.gemm.oracle import ACTIVATIONS, BF16, sample, wide
from tests.gemm.test_few_rows import FORMS, operands

NPU2 = {"device": "sim:npu2", "precision": "high"}


def rounded(x):
    return wide(x.astype(BF16))


def normalised(x, weight, bias=None):
    x = wide(x) if bias is None else wide(x) - wide(x).mean(-1, keepdims=True)
    unit = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)
    return rounded(unit * wide(weight) + (0 if bias is None else wide(bias)))


def run(function, *arrays, device="sim:npu2"):
    """The results, and how many steps the array took."""
    steps, target = [], get_device(device)
    plain = target.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, "run", lambda plan, x: (steps.extend(plan.parts), plain(plan, x))[1])
        return npu.compile(function)(*(npu.asarray(x, device=device) for x in arrays)), len(steps)


def assert_close(result, expected):
    assert result.shape == expected.shape
    assert (abs(wide(result) - expected) <= 2**-7 * abs(expected).max(-1, keepdims=True)).all()


@pytest.mark.parametrize(("chip", "precision", "bits"), [FORMS[0], FORMS[2], *FORMS[-4:]])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 96, 1350), (3, 2336, 600)])
def test_a_gated_layer_is_one_step(chip, precision, bits, m, k, n):
    x, up, wide_up = operands(m, k, n, chip, precision, bits)
    _, gate, wide_gate = operands(m + 1, k, n, chip, precision, bits)
    options = {"device": f"sim:{chip}", "precision": precision}

    def layer(x):
        steps = npu.post.silu(), npu.post.mul(npu.gemm(x, up, **options))
        return npu.gemm(x, gate, post_ops=steps, **options)

    result, steps = run(layer, x, device=options["device"])
    assert steps == 1
    assert_close(result, ACTIVATIONS["silu"](wide(x) @ wide_gate) * (wide(x) @ wide_up))


@pytest.mark.parametrize("bits", [None, 4])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 576, 300), (4, 160, 1100), (1, 4096, 1024)])
def test_a_norm_joins_every_product_that_reads_it(bits, m, k, n):
    x, up, wide_up = operands(m, k, n, "npu2", "high", bits)
    _, gate, wide_gate = operands(m + 1, k, n, "npu2", "high", bits)
    scale, shift = sample(np.random.default_rng(0), (2, k), BF16)
    bias = sample(np.random.default_rng(1), n, BF16)

    def layers(x, scale, shift, bias):
        rows = npu.rms_norm(x[None], scale, 1e-5).reshape(m, k)
        first = npu.gemm(rows, up, **NPU2)[None].reshape(m, n)
        gated = npu.gemm(rows, gate, bias, post_ops=npu.post.mul(first), **NPU2)
        return gated, npu.gemm(npu.layer_norm(x, scale, shift), up, bias, **NPU2)

    (gated, plain), steps = run(layers, x, scale, shift, bias)
    rows = normalised(x, scale)
    assert steps == 2
    assert_close(gated, (rows @ wide_gate + wide(bias)) * (rows @ wide_up))
    assert_close(plain, normalised(x, scale, shift) @ wide_up + wide(bias))


def test_a_norm_that_is_a_result_is_still_made():
    x, weight, values = operands(2, 128, 128, "npu2", "high", 4)

    def layer(x):
        rows = npu.rms_norm(x, None, 1e-5)
        return rows, npu.gemm(rows, weight, **NPU2)

    (rows, product), _ = run(layer, x)
    assert_close(rows, normalised(x, 1))
    assert_close(product, normalised(x, 1) @ values)


def test_a_norm_is_not_redone_once_its_input_has_changed():
    x, weight, values = operands(2, 128, 128, "npu2", "high", 4)

    def layer(x):
        rows = npu.rms_norm(x, None, 1e-5)
        npu.element_wise(rows, npu.post.abs(), out=x)
        return npu.gemm(rows, weight, **NPU2)

    assert_close(run(layer, x)[0], normalised(x, 1) @ values)


def test_a_second_product_of_other_rows_stays_apart():
    x, weight, values = operands(2, 128, 128, "npu2", "high", 4)

    def layer(x):
        step = npu.post.add(npu.gemm(x, weight, **NPU2))
        return npu.gemm(npu.rms_norm(x, None, 1e-5), weight, post_ops=step, **NPU2)

    assert_close(run(layer, x)[0], normalised(x, 1) @ values + wide(x) @ values)
