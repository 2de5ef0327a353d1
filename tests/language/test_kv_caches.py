"""KV caches that grow or are static, against the same small models in PyTorch."""

import copy
import random

import pytest

import npu_ops as npu

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
functional = torch.nn.functional

pytestmark = [pytest.mark.filterwarnings("ignore::FutureWarning"), pytest.mark.usefixtures("fresh")]

PROMPT = torch.tensor([[0, 0, 0, 1, 4, 9, 3], [4, 11, 6, 5, 8, 2, 7]])
OPTIONS = {"device": "sim:npu2", "frozen_weights": True}


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="npu_ops", dynamic=dynamic, options=OPTIONS | options)


@pytest.fixture
def traces(monkeypatch):
    from npu_ops.networks.tracing import Tracer

    calls, trace = [], Tracer.trace
    monkeypatch.setattr(Tracer, "trace", lambda *given: calls.append(1) or trace(*given))
    return calls


def decoder(kind, attention="sdpa"):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"intermediate_size": 64, "num_key_value_heads": 2} if kind != "GPT2" else {}
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=12, eos_token_id=None, initializer_range=0.2, **sizes
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    return model.eval()


@pytest.mark.parametrize(
    ("kind", "attention", "cache", "rows"),
    [
        ("Mistral", "sdpa", "dynamic", slice(None)),
        ("Llama", "sdpa", "static", slice(1, None)),
        ("Llama", "eager", "static", slice(None)),
        ("GPT2", "sdpa", "dynamic", slice(1, None)),
    ],
)
def test_each_token_is_one_dispatch_of_the_same_plan(kind, attention, cache, rows, traces):
    model, prompt = decoder(kind, attention), PROMPT[rows]
    options = {"attention_mask": (prompt > 0).long(), "max_new_tokens": 6, "pad_token_id": 0}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(prompt, cache_implementation=cache, **options)

    model.forward = compiled(model.forward)
    with npu.profile(timed=False) as counts:
        got = model.generate(prompt, cache_implementation=cache, **options)
    assert (counts.dispatches, len(counts.programs)) == (6, 1)
    # The prompt, the first token, and all that follow once PyTorch has seen the length change.
    assert len(traces) <= 3
    torch.testing.assert_close(got.logits, expected.logits)
    for ours, theirs in zip(
        *(each.past_key_values.layers for each in (got, expected)), strict=True
    ):
        torch.testing.assert_close((ours.keys, ours.values), (theirs.keys, theirs.values))


@pytest.mark.parametrize("batch", [1, 5])
def test_a_short_prompt_and_its_tokens_share_a_program(batch):
    model, prompt = decoder("Llama").bfloat16(), PROMPT[1:].expand(batch, -1)
    run = compiled(model.forward, precision="high")
    run(prompt)  # This packs the weights.
    with npu.profile(timed=False) as counts:
        run(prompt[:, :1], past_key_values=run(prompt).past_key_values)
    assert (counts.dispatches, len(counts.programs)) == (2, 1)


def test_beams():
    model = decoder("Llama")
    options = {"max_new_tokens": 4, "num_beams": 3, "pad_token_id": 0, "num_return_sequences": 3}
    expected = model.generate(PROMPT[1:], **options)
    model.forward = compiled(model.forward)
    assert torch.equal(model.generate(PROMPT[1:], **options), expected)


def grow(x, k, v):
    k, v = torch.cat([k, x[1]], 2), torch.cat([v, x[2]], 2)
    return functional.scaled_dot_product_attention(x[0], k, v), k, v


def token(count=1):
    return torch.randn(3, 2, 2, count, 8)


def start(length):
    return torch.randn(2, 2, length, 8), torch.randn(2, 2, length, 8)


def checked(run, x, *cache):
    expected = grow(x, *cache)
    torch.testing.assert_close(got := run(x, *cache), expected, equal_nan=True)
    return got[1:]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_growing_cache_is_copied_only_when_it_doubles(chip, mode, traces):
    run, cache, copies = compiled(grow, True, device=f"sim:{chip.name}"), start(253), []
    with mode():
        run(token(), *run(token(), *cache)[1:])  # Compiling keeps its inputs alive for a while.
    for _ in range(8):
        with mode(), npu.profile(timed=False) as counts:
            cache = checked(run, token(), *cache)
        copies.append(counts.copied_bytes + counts.host_bytes > cache[0].nbytes)
        assert counts.dispatches == 1
    # Two buffers take turns.
    assert copies == [True, True, False, False, True, True, False, False]
    assert len(traces) == 2  # PyTorch compiles again when the strides first change.


@pytest.mark.parametrize(
    ("frozen", "mode"),
    [(False, torch.no_grad), (True, torch.no_grad), (True, torch.inference_mode)],
)
def test_a_write_into_one_cache_changes_no_other(frozen, mode):
    """Caches are kept, dropped, cropped, written into and grown at random."""
    run, rng = compiled(grow, True, frozen_weights=frozen), random.Random(0)
    pairs = [(first := start(40), copy.deepcopy(first))]
    with mode():
        for _ in range(60):
            ours, theirs = pairs[-1] if rng.random() < 0.8 else rng.choice(pairs)
            action, x = rng.random(), token()
            if action < 0.2:
                for each in (ours[1] if frozen else ours[1].data, theirs[1]):
                    each[:, :, 3] += 1
            elif action < 0.3:
                pairs[-1] = [[each[:, :, :-2] for each in cache] for cache in pairs[-1]]
            else:
                got, expected = run(x, *ours), grow(x, *theirs)
                torch.testing.assert_close(got, expected)
                pairs = [*pairs[-1:] * (action < 0.6), (got[1:], expected[1:])]
                del got
            for pair in pairs:
                torch.testing.assert_close(*pair)
            del ours, pair


def test_older_cropped_reordered_and_edited_caches_stay_right():
    run = compiled(grow, True)
    old = checked(run, token(), *start(5))
    new = checked(run, token(), *old)
    kept = copy.deepcopy(new)
    checked(run, token(), *old)
    checked(run, token(), *(each[:, :, :-2] for each in new))
    checked(run, token(), *(each[[1, 0]] for each in new))
    checked(run, token(), *new[::-1])
    checked(run, token(3), *new)
    torch.testing.assert_close(new, kept)
    new[0][:, :, 2] = 3
    checked(run, token(), *new)


def test_a_discarded_token_leaves_no_trace():
    run = compiled(grow, True)
    cache = checked(run, token(), *start(126))
    for _ in range(2):
        cache = checked(run, token() * torch.nan, *cache)
    cache = [each[:, :, :-3] for each in cache]
    for _ in range(2):
        cache = checked(run, token(), *cache)


def write(x, k, v, at, mask):
    k.index_copy_(2, at, x[1])
    v[:, :, at] = x[2]
    return functional.scaled_dot_product_attention(x[0], k, v, mask)


@pytest.mark.parametrize("placement", ["array", "fastest"])
def test_a_static_cache_stays_the_same_tensors(placement):
    run, ours = compiled(write, placement=placement), start(200)
    theirs, view = copy.deepcopy(ours), ours[0][1]
    # After the usual writes come some that are out of order, or that attention sees past.
    calls = [([0, 1], 2), ([2, 3], 4), ([198, 199], 200), ([9, 7], 10), ([4, 5], 50), ([6, 7], 8)]
    for at, seen in calls:
        x, others = token(2), (torch.tensor(at), (torch.arange(200) < seen)[None])
        with npu.profile(timed=False) as counts:
            got = run(x, *ours, *others)
        torch.testing.assert_close((got, ours), (write(x, *theirs, *others), theirs))
        torch.testing.assert_close(view, theirs[0][1])
        if placement == "array" and at[0] in (2, 198, 6):
            assert counts.dispatches == 1
            assert counts.copied_bytes + counts.host_bytes < view.nbytes
    with pytest.raises(IndexError):
        run(x, *ours, torch.tensor([199, 200]), others[1])


def test_a_static_cache_that_numpy_sees_stays_where_it_is():
    ours = start(9)
    theirs, array = copy.deepcopy(ours), ours[0].numpy()
    x, others = token(), (torch.tensor([3]), (torch.arange(9) < 4)[None])
    torch.testing.assert_close(compiled(write)(x, *ours, *others), write(x, *theirs, *others))
    torch.testing.assert_close(torch.from_numpy(array), theirs[0])


def write_and_slice(x, k, v, at, count):
    k.index_copy_(2, at, x[1])
    v.index_copy_(2, at, x[2])
    return functional.scaled_dot_product_attention(x[0], k[:, :, :count], v[:, :, :count])


@pytest.mark.parametrize("junk", [torch.nan, 3e38])
@pytest.mark.parametrize("when", [0, 2])
def test_junk_in_a_static_caches_unused_positions_is_not_seen(junk, when):
    run, ours = compiled(write_and_slice, True), start(40)
    theirs = copy.deepcopy(ours)
    for call, at in enumerate(range(20, 24)):
        for table in (*ours, *theirs) if call == when else ():
            table[:, :, 30:] = junk
        x, others = token(), (torch.tensor([at]), at + 1)
        torch.testing.assert_close(run(x, *ours, *others), write_and_slice(x, *theirs, *others))


def test_a_discarded_token_of_a_static_cache_spoils_no_other_sequence():
    run, ours = compiled(write), start(40)
    theirs = copy.deepcopy(ours)
    for at in (20, 21, 20):
        x, others = token(), (torch.tensor([at]), (torch.arange(40) <= at)[None])
        x[:, 0] *= torch.nan if at == 21 else 1
        expected = write(x, *theirs, *others)
        torch.testing.assert_close(run(x, *ours, *others), expected, equal_nan=True)


def test_a_static_caches_unused_positions_are_checked_once(monkeypatch):
    from npu_ops.torch import cache_windows

    counts, check = [], cache_windows._can_be_masked

    def counted(tables, rows):
        counts.append(len(range(40)[rows]))
        return check(tables, rows)

    monkeypatch.setattr(cache_windows, "_can_be_masked", counted)
    run, cache = compiled(write), start(40)
    for at in (20, 21, 21, 22, 19):
        run(token(), *cache, torch.tensor([at]), (torch.arange(40) <= at)[None])
    assert counts[-5:] == [19, 0, 0, 0, 3]
