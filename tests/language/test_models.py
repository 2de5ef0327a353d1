"""Small random transformers through both backends."""

import copy

import numpy as np
import pytest

import npu_ops as npu

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
nn = torch.nn

pytestmark = [pytest.mark.filterwarnings("ignore::FutureWarning"), pytest.mark.usefixtures("fresh")]

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"intermediate_size": 64, "initializer_range": 0.2}
TOKENS = torch.tensor([[3, 9, 4, 1, 0, 0, 0], [7, 2, 8, 5, 6, 11, 4]])


def compiled(function, **options):
    options = {"device": "sim:npu2", "frozen_weights": True} | options
    return torch.compile(function, backend="npu_ops", options=options)


def first(result):
    return (result if torch.is_tensor(result) else result[0]).double()


def typed(inputs, dtype):
    return {name: x.to(dtype) if x.is_floating_point() else x for name, x in inputs.items()}


def assert_one_dispatch_and_accurate(model, dtype, device="sim:npu2", **inputs):
    model, inputs = model.eval().to(dtype), typed(inputs, dtype)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter) / 8)
    run = compiled(model, device=device, precision="high")
    run(**inputs)
    with npu.profile() as counts:
        got = first(run(**inputs))
    assert (counts.dispatches, counts.context_switches) == (1, 0)
    exact = first(copy.deepcopy(model).double()(**typed(inputs, torch.float64)))
    assert (got - exact).norm() <= 1.5 * (first(model(**inputs)) - exact).norm()


def test_bert(chip):
    config = transformers.BertConfig(vocab_size=12, **SIZES)
    inputs = {"input_ids": TOKENS, "attention_mask": (TOKENS > 0).long()}
    model = transformers.BertModel(config)
    assert_one_dispatch_and_accurate(model, torch.bfloat16, f"sim:{chip.name}", **inputs)


def test_a_padding_mask_reaches_the_array_as_one_row():
    config = transformers.BertConfig(vocab_size=12, **SIZES | {"num_hidden_layers": 1})
    model, tokens = transformers.BertModel(config).eval(), TOKENS.repeat(1, 20)
    run = torch.compile(model, backend="npu_ops", dynamic=True, options={"frozen_weights": True})
    run(tokens, tokens > 0)
    with npu.profile(timed=False) as counts:
        got = run(tokens, tokens > 0)[0]
    torch.testing.assert_close(got, model(tokens, tokens > 0)[0], atol=1e-4, rtol=1e-4)
    assert counts.copied_bytes + counts.host_bytes < 1.1 * got.nbytes


def test_vit():
    model = transformers.ViTModel(transformers.ViTConfig(image_size=48, **SIZES))
    assert_one_dispatch_and_accurate(model, torch.bfloat16, pixel_values=torch.randn(2, 3, 48, 48))


def test_llama():
    config = transformers.LlamaConfig(vocab_size=12, num_key_value_heads=2, **SIZES)
    inputs = {"input_ids": TOKENS, "attention_mask": (TOKENS > 0).long()}
    assert_one_dispatch_and_accurate(transformers.LlamaModel(config), torch.bfloat16, **inputs)


def test_t5():
    config = transformers.T5Config(vocab_size=12, d_model=32, d_kv=8, d_ff=64, num_layers=1)
    inputs = {"input_ids": TOKENS, "attention_mask": (TOKENS > 0).long()}
    assert_one_dispatch_and_accurate(transformers.T5EncoderModel(config), torch.bfloat16, **inputs)


def test_mpnet_adds_a_bias_and_a_mask():
    model = transformers.MPNetModel(transformers.MPNetConfig(vocab_size=12, **SIZES))
    inputs = {"input_ids": TOKENS, "attention_mask": (TOKENS > 0).long()}
    assert_one_dispatch_and_accurate(model, torch.bfloat16, **inputs)


def test_modernbert_turns_its_heads_in_float32():
    config = transformers.ModernBertConfig(vocab_size=12, pad_token_id=0, **SIZES)
    inputs = {"input_ids": TOKENS, "attention_mask": (TOKENS > 0).long()}
    assert_one_dispatch_and_accurate(transformers.ModernBertModel(config), torch.bfloat16, **inputs)


@pytest.mark.parametrize("bias", [True, False])
def test_a_layer_scale_and_a_residual_both_join_the_product(bias):
    layer, gain, x = nn.Linear(32, 32, bias), nn.Parameter(torch.randn(32)), torch.randn(2, 7, 32)
    run = compiled(block := lambda x: layer(x) * gain + x)
    for _ in range(2):
        torch.testing.assert_close(run(x), block(x))
        gain += 1
    steps = [each for each in npu.torch.report(run, x).placements if each.modelled_us]
    assert len(steps) == 1


def test_a_large_batch_of_embeddings_is_made_where_the_array_reads_it():
    model = nn.Sequential(nn.Embedding(12, 512), nn.Linear(512, 8))
    run, tokens = compiled(model), torch.randint(12, (32, 32))
    run(tokens)
    with npu.profile(timed=False) as counts:
        torch.testing.assert_close(run(tokens), model(tokens))
    assert (counts.dispatches, counts.copied_bytes) == (1, 0)
    with pytest.raises(IndexError):
        run(tokens - 1)


class Positions(nn.Linear):
    def forward(self, x):
        angles = (torch.arange(len(x))[:, None] * self.bias).cos()
        return super().forward(x + angles), torch.arange(len(x)) * 2


def test_what_depends_only_on_shapes_and_frozen_weights_is_made_once():
    model = Positions(8, 8)
    run = torch.compile(model, backend="npu_ops", dynamic=True, options={"frozen_weights": True})
    run(torch.ones(2, 8))
    for rows, step, cosines in ((3, 0, 1), (3, 0, 0), (5, 0, 1), (5, 1, 1), (5, 0, 0)):
        if step:
            model.bias += step
        with torch.profiler.profile() as calls:
            got = run(x := torch.randn(rows, 8))
        torch.testing.assert_close(got, model(x))
        assert sum(event.name == "aten::cos" for event in calls.events()) == cosines
        got[1].zero_()


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_encoder_layer_as_it_is(norm_first):
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True, norm_first=norm_first)
    inputs = {"src": torch.randn(2, 7, 32), "src_key_padding_mask": TOKENS == 0}
    assert_one_dispatch_and_accurate(layer, torch.bfloat16, **inputs)


def test_multihead_attention_gives_its_weights_too():
    layer, x = nn.MultiheadAttention(32, 4, batch_first=True).eval(), torch.randn(2, 7, 32)

    def attend(x):
        return layer(x, x, x, attn_mask=torch.ones(7, 7, dtype=torch.bool).triu(1))

    torch.testing.assert_close(compiled(attend)(x), attend(x))


def test_a_piece_that_is_read_elsewhere_is_still_made():
    def normalised(x):
        scale = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        return x * scale, scale

    x = torch.randn(3, 32)
    torch.testing.assert_close(compiled(normalised)(x), normalised(x))


def test_pieces_that_the_array_refuses_run_in_pytorch():
    def down_the_columns(x):
        return x * torch.rsqrt(x.pow(2).mean(0, keepdim=True) + 1e-6)

    x = torch.randn(3, 32)
    with npu.profile() as counts:
        torch.testing.assert_close(compiled(down_the_columns)(x), down_the_columns(x))
    assert counts.dispatches == 0


BLOCK = """
<ir_version: 8, opset_import: ["" : 13]>
block (float[B, L, 32] x, float[B, 1, 1, L] mask) => (float[B, L, 32] y)
<float two = {2}, float eps = {1e-5}, float root = {1.4142135}, float one = {1}, float half = {0.5},
 int64[2] first = {0, 1}, int64[2] heads = {4, 8}, int64[1] all = {32}>
{
    mean = ReduceMean<axes = [-1]>(x)  centred = Sub(x, mean)  squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)  padded = Add(variance, eps)  size = Sqrt(padded)
    unit = Div(centred, size)  scaled = Mul(unit, gain)  n = Add(scaled, shift)
    q = MatMul(n, wq)  product = MatMul(n, wk)  k = Add(bk, product)
    qs = Shape(q)  ql = Gather(qs, first)  qh = Concat<axis = 0>(ql, heads)
    q4 = Reshape(q, qh)  k4 = Reshape(k, qh)
    qt = Transpose<perm = [0, 2, 1, 3]>(q4)  kt = Transpose<perm = [0, 2, 3, 1]>(k4)
    scores = MatMul(qt, kt)  small = Div(scores, two)  masked = Add(small, mask)
    weights = Softmax(masked)  mixed = MatMul(weights, qt)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)  whole = Concat<axis = 0>(ql, all)
    merged = Reshape(back, whole)  up = MatMul(merged, wo)
    u = Div(up, root)  e = Erf(u)  gate = Add(e, one)  gated = Mul(up, gate)  g = Mul(gated, half)
    y = LAST
}
"""


@pytest.mark.parametrize(
    ("last", "placed"), [("Softmax(g)", True), ("Softmax<axis = 1>(g)", False)]
)
def test_an_exported_block_is_one_dispatch(last, placed):
    onnx, ort = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model, rng = onnx.parser.parse_model(BLOCK.replace("LAST", last)), np.random.default_rng(0)
    for name in ("gain", "shift", "bk", "wq", "wk", "wo"):
        values = rng.standard_normal((32, 32) if name[0] == "w" else 32, np.float32) / 2
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    session = npu.onnx.InferenceSession(model, device="sim:npu2")
    for length in (5, 9):
        shapes = {"x": (2, length, 32), "mask": (2, 1, 1, length)}
        feed = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        report = session.report(feed, timed=False)
        assert report.dispatches == 1
        on_array = {each.operator for each in report.placements if each.on_array}
        assert on_array >= {"layer_norm", "attention", "gelu"}
        assert ("Softmax" in on_array) == placed
        expected = ort.InferenceSession(model.SerializeToString()).run(None, feed)
        np.testing.assert_allclose(session.run(None, feed), expected, atol=2e-5)


def test_attention_over_an_onnx_cache_stays_on_the_cpu():
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 13]>
    token (float[1, 8] x, float[8, 8] w, float[L, 8] past) => (float[1, 8] y, float[M, 8] kept) {
        q = MatMul(x, w)  kept = Concat<axis = 0>(past, q)  k = Transpose(kept)
        scores = MatMul(q, k)  weights = Softmax(scores)  y = MatMul(weights, kept)
    }""")
    feed = {name: np.ones((n, 8), np.float32) for name, n in (("x", 1), ("w", 8), ("past", 3))}
    report = npu.onnx.InferenceSession(model, device="sim:npu2").report(feed, timed=False)
    assert [each.operator for each in report.placements if each.on_array] == ["MatMul"]


def test_a_query_that_sees_no_key_gives_nan_where_attention_is_written_out():
    def attend(q, k, v, mask):
        return (q @ k.transpose(2, 3) / 3 + mask).softmax(-1) @ v

    given = (
        *torch.randn(3, 2, 2, 5, 8),
        torch.zeros(5, 5).index_fill(0, torch.tensor(1), -torch.inf),
    )
    report = npu.torch.report(run := compiled(attend), *given, timed=False)
    assert [each.operator for each in report.placements] == ["attention"]
    torch.testing.assert_close(run(*given), attend(*given), equal_nan=True)


def test_whispers_scaled_queries_leave_one_product_for_q_k_and_v():
    sizes = {"d_model": 32, "encoder_layers": 1, "encoder_attention_heads": 4, "init_std": 0.2}
    config = transformers.WhisperConfig(max_source_positions=6, encoder_ffn_dim=64, **sizes)
    model = transformers.models.whisper.modeling_whisper.WhisperEncoder(config).eval()
    report = npu.torch.report(run := compiled(model), x := torch.randn(2, 80, 12), timed=False)
    heads = {each.fused_into or each.node for each in report.placements if "_proj/" in each.node}
    assert len({name for name in heads if "mm" in name}) == 2  # and the output's
    torch.testing.assert_close(first(run(x)), first(model(x)), atol=1e-4, rtol=1e-4)


def agrees_with_onnx_runtime(text, opset=13, **feed):
    onnx, ort = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')
    session = npu.onnx.InferenceSession(model, device="sim:npu2")
    (expected,) = ort.InferenceSession(model.SerializeToString()).run(None, feed)
    np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=2e-5, strict=True)
    return session.report(feed, timed=False)


def noise(*shape):
    return torch.randn(shape).numpy()


@pytest.mark.parametrize(("options", "dispatches"), [("is_causal = 1", 1), ("softcap = 2.0", 2)])
def test_onnxs_attention_operator(options, dispatches):
    text = """block (float[2, 5, 32] x, float[32, 32] w, float[32, 16] u, bool[5, 5] mask)
    => (float[2, 5, 32] y) {
        q = MatMul(x, w)  k = MatMul(x, u)
        a = Attention<q_num_heads = 4, kv_num_heads = 2, OPTIONS>(q, k, k, mask)  y = MatMul(a, w)
    }""".replace("OPTIONS", options)
    feed = {"x": noise(2, 5, 32), "w": noise(32, 32) / 8, "u": noise(32, 16) / 8}
    mask = (noise(5, 5) > 0) | np.eye(5, dtype=bool)
    assert agrees_with_onnx_runtime(text, 23, mask=mask, **feed).dispatches == dispatches


def test_onnx_attention_in_pieces_gives_nan_for_a_query_that_sees_no_key():
    text = """block (float[3, 8] q, float[8, 4] k, float[4, 8] v, float[3, 1] mask)
    => (float[3, 8] y) {
        scores = MatMul(q, k)  masked = Add(scores, mask)  p = Softmax(masked)  y = MatMul(p, v)
    }"""
    feed = {"q": noise(3, 8), "k": noise(8, 4), "v": noise(4, 8)}
    report = agrees_with_onnx_runtime(text, mask=np.float32([[0], [-np.inf], [1]]), **feed)
    assert [each.operator for each in report.placements if each.on_array] == ["attention"]


def test_onnx_gelu_in_pieces_keeps_the_axis_of_its_constants():
    text = """block (float[8] a) => (float[1] y)
    <float[1] root = {1.4142135}, float[1] one = {1}, float[1] half = {0.5}> {
        x = MatMul(a, a)  u = Div(x, root)  e = Erf(u)  g = Add(e, one)  m = Mul(x, g)
        y = Mul(m, half)
    }"""
    agrees_with_onnx_runtime(text, a=noise(8) / 3)
