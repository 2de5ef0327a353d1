"""npu2's fused softmax, which bfloat16 takes at "high" and "fast"."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops.designs.gemm.attention import blocks as attention_blocks
from npu_ops.designs.gemm.attention.block_layout import layouts
from npu_ops.designs.gemm.kernels import kernel_for
from npu_ops.designs.gemm.products.plan import program_for
from npu_ops.devices import get_device
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.formats import BF16, F32
from npu_ops.operators.language import attention as operator

pytest.importorskip("torch")
from tests.language import test_attention
from tests.language.oracle import normal
from tests.language.test_attention import operands

_CALLS = itertools.count()
DEVICE = "sim:npu2"
LOWEST = -3.38e38


@pytest.fixture(autouse=True, scope="module")
def _only_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operator, "RowAttention", None)
        yield


def check(*arrays, precision="high", **options):
    return test_attention.check(DEVICE, *arrays, precision=precision, **options)


@settings(max_examples=40)
@given(data=st.data())
def test_any_shape_mask_and_layout(data):
    draw, sizes = data.draw, st.integers(1, 9) | st.integers(10, 300)
    batch, heads, groups = (draw(st.integers(1, most)) for most in (2, 5, 3))
    queries, keys = draw(sizes), draw(sizes)
    features = (draw(st.integers(1, 70) | st.sampled_from([32, 64, 128])) for _ in range(2))
    q, k, v = operands(BF16, (batch, heads * groups), queries, keys, *features, (batch, heads))
    kind, mask = draw(st.sampled_from(["none", "causal", "bool", "added"])), None
    if kind in ("bool", "added"):
        mask = normal([draw(st.sampled_from([size, 1])) for size in (*q.shape[:-1], keys)], BF16, 3)
        mask = mask > -0.5 if kind == "bool" else mask
    precision = draw(st.sampled_from(["high", "fast"]))
    random, packs = np.random.default_rng(draw(st.integers(0, 99))), draw(st.booleans())

    def shuffled(*arguments):
        for layout in layouts(*arguments):
            yield layout._replace(cycles=(bool(layout.pieces) == packs) + random.random())

    options = {"is_causal": kind == "causal", "enable_gqa": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention_blocks, "layouts", shuffled)
        # A scale of its own keeps the call from finding an earlier one's plan.
        check(q, k, v, mask, precision=precision, scale=0.1 + next(_CALLS) * 1e-6, **options)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 1, 1)])
@pytest.mark.parametrize("length", [64, 197, 300])
def test_operands_may_share_a_buffer(order, length):
    x = normal((3, length, 3, 5, 32), BF16)

    def heads(x):
        return (x[:, :, n].swapaxes(1, 2) for n in order)

    def attend(x):
        return npu.scaled_dot_product_attention(*heads(x), precision="high", device=DEVICE)

    got = npu.compile(attend)(npu.asarray(x, device=DEVICE))
    np.testing.assert_allclose(got.astype(F32), check(*heads(x)).astype(F32), 2.0**-7, 2.0**-7)


@pytest.mark.parametrize("keys", [257, 1025])
def test_a_pair_of_cores_shares_out_a_long_cache(keys):
    q, k, v = operands(BF16, (1, 8), 1, keys, 64, kv_leading=(1, 2))
    places = np.arange(keys)
    masks = [None, places < keys - 70, places == 0, places == keys - 1, places == 100, places < 0]
    masks += (((places == 100) * step).astype(BF16) for step in (5, 300, 1e30, np.nan))
    for mask in *masks, np.full(keys, LOWEST, BF16):
        with npu.profile(timed=False) as counts:
            check(q, k, v, mask, enable_gqa=True)
        assert counts.cores == 4


@pytest.mark.parametrize("scale", [0.0, -0.5, 1e-9, 3.0])
def test_any_scale(scale):
    check(*operands(BF16), scale=scale)


@pytest.mark.parametrize("step", [2.0**-10, 0.3, -0.3, 200, 1e6, 1e30])
def test_the_greatest_score_may_keep_changing(step):
    q, k, v = operands(BF16, (), 20, 700)
    check(q * (abs(step) < 1), k, v, (np.arange(700) // 8 * step).astype(BF16))


def test_a_weight_is_right_at_every_distance_from_the_greatest():
    scores = -np.linspace(0, 80, 512).astype(BF16)
    # The two keys are in different blocks of bfp16, so that they share no exponent.
    mask, zeros = np.full((512, 9), -np.inf, BF16), np.zeros((512, 1), BF16)
    mask[:, 0], mask[:, 8], v = 0, scores, (np.arange(9)[:, None] == 8).astype(BF16)
    got = operator.attend(zeros, zeros[:9], v, mask, precision="high", device=DEVICE)
    expected = 1 / (1 + np.exp(-scores.astype(float)))
    np.testing.assert_allclose(got[:, 0].astype(float), expected, 2.2 * 2.0**-8)


@pytest.mark.parametrize("keys", [7, 300])
def test_a_wholly_masked_row_is_what_pytorch_gives(keys):
    q, k, v = operands(BF16, keys=keys)
    mask = np.ones((20, keys), bool)
    mask[3], mask[4, :-1], mask[5, 1:] = False, False, False
    got = check(q, k, v, mask)
    assert not got[..., 3, :].any()
    check(q, k, v, np.where(mask, 0, LOWEST).astype(BF16))
    blind = operator.attend(q, k, v, mask, precision="high", device=DEVICE, blind_is_nan=True)
    got[..., 3, :] = np.nan
    np.testing.assert_array_equal(blind.astype(F32), got.astype(F32))


@pytest.mark.parametrize("keys", [7, 300])
def test_a_nan_spoils_only_what_depends_on_it(keys):
    q, k, v = operands(BF16, keys=keys)
    mask = np.zeros((20, keys), BF16)
    q[0, 0, 2, 1], k[0, 1, 3, 0], v[1, 1, 2, 5] = np.nan, -np.nan, np.nan
    mask[7, 1], mask[8, -1], mask[9, 0] = np.nan, np.inf, -np.nan
    assert np.isfinite(check(q, k, v, mask)[1, 0, :7].astype(F32)).all()


@pytest.mark.parametrize(("length", "places"), [(21, range(1, 21, 3)), (300, (8, 71, 128, 299))])
@pytest.mark.parametrize("precision", ["high", "fast"])
def test_causality_hides_a_key_that_is_not_finite(length, places, precision):
    q, k, v = operands(BF16, (len(places),), length, length)
    clean = check(q, k, v, is_causal=True, precision=precision).astype(F32)
    for head, place in enumerate(places):
        k[head, place, 1] = np.inf if head % 2 else np.nan
    got = operator.attend(q, k, v, None, True, precision=precision, device=DEVICE).astype(F32)
    for head, place in enumerate(places):
        np.testing.assert_array_equal(got[head, :place], clean[head, :place])
        assert head % 2 or np.isnan(got[head, place:]).all()


def test_many_equal_keys_do_not_drift():
    q, k, v = (np.full((size, 16), 0.7, BF16) for size in (9, 20_000, 20_000))
    np.testing.assert_array_equal(check(q, k, v), q)


def test_the_programs_known_answers_hold_after_their_run_and_not_before():
    simulator, program = get_device(DEVICE), program_for(kernel_for(NPU2, BF16, "high"))
    for answer in program.known_answers():
        arrays = [npu.asarray(operand, device=DEVICE) for operand in answer.operands]
        assert not answer.holds(arrays)
        regions = [simulator.memory.locate(array) for array in arrays]
        simulator.dispatch(program, answer.schedule, regions, timed=False)
        assert answer.holds(arrays)
