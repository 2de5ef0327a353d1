import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_ops as npu
from npu_ops.hardware.formats import BF16, F16, F32, FLOATS

torch = pytest.importorskip("torch")
from tests.language.oracle import assert_near, normal, wide  # noqa: E402

attention = npu.scaled_dot_product_attention


def check(device, q, k, v, mask=None, precision="highest", **options):
    got = attention(q, k, v, mask, precision=precision, device=device, **options)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = torch.nn.functional.scaled_dot_product_attention(
            *map(wide, (q, k, v, mask)), **options
        )
    # In 16 bits the weights are rounded before the second product, as in PyTorch's own kernel.
    units = {"highest": 40, "high": 2**13, "fast": 2**21}[precision]
    in_16_bits = {"highest": 2, "high": 2.5, "fast": 256 if q.dtype == F16 else 32}[precision]
    assert_near(got, expected, units if q.dtype == F32 else in_16_bits)
    return got


def operands(dtype, leading=(2, 3), queries=20, keys=45, depth=16, width=None, kv_leading=None):
    shared = leading if kv_leading is None else kv_leading
    shapes = (*leading, queries, depth), (*shared, keys, depth), (*shared, keys, width or depth)
    return [normal(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("precision", ["highest", "high", "fast"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_program_attends(device, dtype, precision):
    q, k, v = operands(dtype, (2,), 70, 301, 40, 21)
    check(device, q, k, v, normal((70, 301), dtype, 3), precision)
    check(device, q, k, v, None, precision, is_causal=True)


@settings(max_examples=25)
@given(data=st.data())
def test_any_shape_and_mask(data, chip):
    draw, sizes = data.draw, st.integers(1, 20) | st.integers(21, 200)
    batch, heads, groups = (draw(st.integers(1, most)) for most in (2, 3, 3))
    queries, keys, dtype = draw(sizes), draw(sizes), draw(st.sampled_from([F32, BF16]))
    features = (draw(st.integers(1, 70)) for _ in range(2))
    q, k, v = operands(dtype, (batch, heads * groups), queries, keys, *features, (batch, heads))
    kind, mask = draw(st.sampled_from(["none", "causal", "bool", "added"])), None
    if kind in ("bool", "added"):
        shape = [draw(st.sampled_from([size, 1])) for size in (*q.shape[:-1], keys)]
        mask = normal(shape, draw(st.sampled_from([F32, dtype])), 3)
        mask = mask > -0.5 if kind == "bool" else mask
    check(f"sim:{chip.name}", q, k, v, mask, is_causal=kind == "causal", enable_gqa=True)


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_large_heads_go_in_pieces(device, dtype):
    check(device, *operands(dtype, (), 9, 50, 600, 300))


@pytest.mark.parametrize("queries", [1, 20])
def test_what_the_fused_softmax_leaves_is_right_in_its_programs(queries):
    q, k, v = operands(BF16, (2,), queries, 150)
    check("sim:npu2", q, k, v, normal((queries, 150), F32, 3), "high")
    check("sim:npu2", *operands(BF16, (), queries, 50, 600, 300), None, "high")


@pytest.mark.parametrize("scale", [0.0, -0.5, 1e-9, 0.4])
def test_any_scale(device, scale):
    check(device, *operands(F32), scale=scale)


@pytest.mark.parametrize("keys", [7, 300])
def test_a_wholly_masked_row_is_zero(device, keys):
    q, k, v = operands(F32, keys=keys)
    mask = np.ones((20, keys), bool)
    mask[3], mask[4, :-1], mask[5, 1:] = False, False, False
    assert not check(device, q, k, v, mask)[..., 3, :].any()
    # The lowest finite number swamps the scores instead, so that all keys weigh the same.
    check(device, q, k, v, np.where(mask, 0, np.finfo(F32).min).astype(F32))


@pytest.mark.parametrize("keys", [7, 300])
def test_a_nan_spoils_only_what_depends_on_it(device, keys):
    q, k, v = operands(F32, keys=keys)
    q[0, 0, 2, 1], k[0, 1, 3, 0], v[1, 1, 2, 5] = np.nan, -np.nan, np.nan
    assert np.isfinite(check(device, q, k, v)[1, 0]).all()


def test_leading_axes_broadcast_and_may_be_empty(device):
    check(device, *operands(F32, (2, 1, 3), kv_leading=(4, 1)))
    check(device, *operands(F32, keys=0))
    check(device, *operands(F32, queries=0))


def test_the_scores_stay_in_the_cores(device):
    q, k, v = (npu.asarray(x, device=device) for x in operands(BF16, (), 512, 512, 16))
    with npu.profile() as counts:
        attention(q, k, v, device=device)
    assert (counts.dispatches, counts.copied_bytes, counts.host_bytes) == (1, 0, 0)
    assert counts.dram_bytes < 512 * 512 * 4


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_a_block_is_one_dispatch_and_heads_are_addressing(device, precision):
    x, qkv, last = (
        normal((2, 11, 48), BF16),
        normal((144, 48), BF16, 1, 0.2),
        normal((48, 48), BF16),
    )
    packed = npu.pack_linear(qkv, precision, device=device)

    def block(x):
        options = {"precision": precision, "device": device}
        heads = npu.linear(npu.layer_norm(x, device=device), packed, **options)
        q, k, v = (heads.reshape(2, 11, 3, 4, 12)[:, :, n].swapaxes(1, 2) for n in range(3))
        merged = attention(q, k, v, is_causal=True, **options).swapaxes(1, 2).reshape(2, 11, 48)
        return npu.softmax(npu.matmul(merged, last, **options), device=device)

    with npu.profile() as counts:
        got = npu.compile(block)(x)
    assert (counts.dispatches, counts.host_bytes) == (1, 0)
    np.testing.assert_array_equal(got, block(x))


def test_bad_arguments_are_named():
    q, k, v = operands(F32, (2, 4), kv_leading=(2, 2))
    with pytest.raises(ValueError, match="pass enable_gqa=True"):
        attention(q, k, v)
    with pytest.raises(ValueError, match="which divides q's"):
        attention(q[:, :3], k, v, enable_gqa=True)
    with pytest.raises(ValueError, match="k and v differ in their positions"):
        attention(k, k, v[..., 1:, :])
    with pytest.raises(ValueError, match=r"attn_mask has shape \(3,\)"):
        attention(k, k, v, np.ones(3, bool))
    with pytest.raises(TypeError, match="attn_mask is int64"):
        attention(k, k, v, np.ones(45, np.int64))
    with pytest.raises(TypeError, match="convert them to one type"):
        attention(k, k, v.astype(F16))
