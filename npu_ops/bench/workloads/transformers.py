"""Hugging Face's transformers through `torch.compile`, in bf16 and with random weights."""

import copy
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from npu_ops.bench.targets import milliseconds
from npu_ops.bench.workload import Call, Case, Workload

# From the `transformers` module to a model, and what makes the arguments of a call in a given type.
Builder = Callable[[Any], tuple[Any, Callable[[Any], dict[str, Any]]]]


def _minilm(sentences: int, length: int, library: Any) -> Any:
    import torch

    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    tokens = torch.randint(30_000, (sentences, length))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    return library.BertModel(library.BertConfig(**sizes)), lambda _: inputs


def _on_noise(model: Any, name: str, *shape: int) -> Any:
    import torch

    noise = torch.randn(shape).bfloat16()
    return model, lambda dtype: {name: noise.to(dtype)}


def _vit(library: Any) -> Any:
    model = library.ViTForImageClassification(library.ViTConfig(num_labels=1000))
    return _on_noise(model, "pixel_values", 1, 3, 224, 224)


def _whisper_encoder(library: Any) -> Any:
    model = library.WhisperModel(library.WhisperConfig(decoder_layers=1)).encoder
    return _on_noise(model, "input_features", 1, 80, 3000)


def _smollm2_token(library: Any) -> Any:
    import torch

    sizes = {"hidden_size": 576, "num_hidden_layers": 30, "intermediate_size": 1536}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    config = library.LlamaConfig(vocab_size=49152, tie_word_embeddings=True, **sizes, **heads)
    past = {}
    for dtype in (torch.bfloat16, torch.float32):
        past[dtype] = library.DynamicCache(config=config)
        for layer in range(config.num_hidden_layers):
            past[dtype].update(*(torch.randn(1, 3, 256, 64, dtype=dtype) for _ in "kv"), layer)

    def inputs(dtype: Any) -> dict[str, Any]:
        # A call replaces the tensors in its cache, so each gets a cache of its own.
        cache = copy.copy(past[dtype])
        cache.layers = [*map(copy.copy, cache.layers)]
        return {"input_ids": torch.tensor([[1]]), "past_key_values": cache}

    return library.LlamaForCausalLM(config), inputs


def _workload(name: str, build: Builder, npu2_ms: float, **own_options: object) -> Workload:
    def prepare() -> Case:
        import torch
        import transformers

        from npu_ops.torch import backend

        torch.compiler.reset()
        model, inputs = build(transformers)
        model.eval().requires_grad_(False)
        options = {"precision": "high", "frozen_weights": True, "placement": "array"} | own_options
        narrow = copy.deepcopy(model).bfloat16()
        compiled = torch.compile(narrow, backend=partial(backend, options=options))

        def on_cpu() -> Call:
            return lambda: model(**inputs(torch.float32))

        compiled(**inputs(torch.bfloat16))  # The first call packs the weights.
        return Case(lambda: compiled(**inputs(torch.bfloat16)), on_cpu)

    return Workload(f"transformers/{name}", prepare, [milliseconds(None, npu2_ms)])


_MODELS = (
    _workload("minilm-1x12", partial(_minilm, 1, 12), 3),
    _workload("minilm-128x64", partial(_minilm, 128, 64), 50),
    _workload("vit-b16", _vit, 16),
    _workload("whisper-tiny-encoder", _whisper_encoder, 16),
    _workload("smollm2-token", _smollm2_token, 12),
    _workload("smollm2-token-4bit", _smollm2_token, 8, weight_bits=4),
)
# Both are extras.
WORKLOADS = _MODELS if find_spec("torch") and find_spec("transformers") else ()
