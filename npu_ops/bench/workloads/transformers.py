"""Hugging Face's transformers through `torch.compile`, in bf16 and with random weights."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from npu_ops.bench.targets import milliseconds
from npu_ops.bench.workload import Call, Case, Workload, values
from npu_ops.hardware.chips import CHIPS, NPU2, Chip
from npu_ops.hardware.formats import dtype_named
from npu_ops.operators.calls.tensors import tensor_view
from npu_ops.pipeline.executable import dry_run

# From the `transformers` module and a type to a model, and what makes the arguments of a call.
Builder = Callable[[Any, Any], tuple[Any, Callable[[], dict[str, Any]]]]


def minilm_model(library: Any, dtype: Any) -> Any:
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    return library.BertModel(library.BertConfig(**sizes)).to(dtype)


def _minilm(sentences: int, length: int, library: Any, dtype: Any) -> Any:
    import torch

    tokens = torch.randint(30_000, (sentences, length))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    return minilm_model(library, dtype), lambda: inputs


def _noise(dtype: Any, *shape: int) -> Any:
    return tensor_view(values(shape, dtype_named(str(dtype).removeprefix("torch."))))


def _vit(library: Any, dtype: Any) -> Any:
    model = library.ViTForImageClassification(library.ViTConfig(num_labels=1000))
    return model.to(dtype), partial(dict, pixel_values=_noise(dtype, 1, 3, 224, 224))


def _whisper_encoder(library: Any, dtype: Any) -> Any:
    model = library.WhisperModel(library.WhisperConfig(decoder_layers=1)).encoder
    return model.to(dtype), partial(dict, input_features=_noise(dtype, 1, 80, 3000))


def _llama(library: Any, dtype: Any, **sizes: int) -> Any:
    """Its layers' weights share their memory, which spares gigabytes.

    Each layer still reads them from DRAM, as no cache lies between that and the array.
    """
    import torch

    config = library.LlamaConfig(tie_word_embeddings=True, **sizes)
    with torch.device("meta"):
        model = library.LlamaForCausalLM(config)
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    made, state = {}, {}
    for name, weight in model.named_parameters():
        kind = name.rsplit(".", 2)[-2]
        if kind not in made:
            made[kind] = _noise(dtype, *weight.shape).div_(weight.shape[-1] ** 0.5)
        state[name] = made[kind].detach()
    model.load_state_dict(state, strict=False, assign=True)
    model.tie_weights()
    return model


def smollm2_model(library: Any, dtype: Any) -> Any:
    sizes = {"hidden_size": 576, "num_hidden_layers": 30, "intermediate_size": 1536}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    return _llama(library, dtype, vocab_size=49152, **sizes, **heads)


def _keys(model: Any, length: int) -> Any:
    return _noise(model.dtype, 1, model.config.num_key_value_heads, length, model.config.head_dim)


def _smollm2_token(library: Any, dtype: Any) -> Any:
    import torch

    from npu_ops.torch.cache_windows import growing_cache

    model = smollm2_model(library, dtype)
    cache, token = library.DynamicCache(config=model.config), torch.tensor([[1]])
    one, past = _keys(model, 1), [_keys(model, 254)] * 60
    # The cache lies where the two tokens before would have left it.
    for _ in range(2):
        _, _, *past = growing_cache(None, True, past, one.shape, [], [], dtype)
    for number, layer in enumerate(cache.layers):
        cache.update(one, one, number)
        layer.keys, layer.values = past[2 * number : 2 * number + 2]

    def inputs() -> dict[str, Any]:
        for layer in cache.layers:
            layer.keys, layer.values = layer.keys[:, :, :256], layer.values[:, :, :256]
        return {"input_ids": token, "past_key_values": cache}

    return model, inputs


def _llama_1b_token(library: Any, dtype: Any) -> Any:
    import torch

    sizes = {"hidden_size": 2048, "num_hidden_layers": 16, "intermediate_size": 8192}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    model = _llama(library, dtype, vocab_size=128_256, **sizes, **heads)
    cache, token = library.StaticCache(model.config, max_cache_len=2048), torch.tensor([[1]])
    for number in range(16):
        cache.update(_keys(model, 1024), _keys(model, 1024), number)

    def inputs() -> dict[str, Any]:
        cache.crop(1024 - int(cache.get_seq_length()))
        return {"input_ids": token, "past_key_values": cache}

    return model, inputs


def _workload(
    name: str,
    build: Builder,
    npu2_ms: float,
    chips: tuple[Chip, ...] = tuple(CHIPS.values()),
    **own_options: object,
) -> Workload:
    def prepare() -> Case:
        import torch
        import transformers

        from npu_ops.torch import backend

        def called(dtype: Any, wrap: Callable[[Any], Any]) -> Call:
            model, inputs = build(transformers, dtype)
            run = wrap(model.eval().requires_grad_(False))
            return lambda: run(**inputs())

        torch.compiler.reset()
        options = {"precision": "high", "frozen_weights": True, "placement": "array"} | own_options
        call = called(torch.bfloat16, torch.compile(backend=partial(backend, options=options)))
        # The first call packs the weights, and need not run the model.
        with dry_run():
            call()
        return Case(call, partial(called, torch.float32, lambda model: model))

    return Workload(f"transformers/{name}", prepare, [milliseconds(None, npu2_ms)], chips)


_MODELS = (
    _workload("minilm-1x12", partial(_minilm, 1, 12), 3),
    _workload("minilm-128x64", partial(_minilm, 128, 64), 50),
    _workload("vit-b16", _vit, 16),
    _workload("whisper-tiny-encoder", _whisper_encoder, 16),
    _workload("smollm2-token", _smollm2_token, 12),
    _workload("smollm2-token-4bit", _smollm2_token, 8, weight_bits=4),
    _workload("llama-1b-token-4bit", _llama_1b_token, 20, (NPU2,), weight_bits=4),
)
# Both are extras.
WORKLOADS = _MODELS if find_spec("torch") and find_spec("transformers") else ()
