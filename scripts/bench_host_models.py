"""The host's share of a model's call, beside its targets: python scripts/bench_host_models.py

ResNet-18, MiniLM and SmolLM2 run with frozen, random weights, on the idle NPU of bench_host.py.
With `--download`, it also measures MiniLM from ONNX and five tokens of distilgpt2, whose files
come from Hugging Face.
"""

import sys
import time
from contextlib import contextmanager
from statistics import median
from unittest import mock

import numpy as np
import onnxruntime as ort
import torch
import transformers
from bench_host import IdleNpu, cpu_seconds, resident_bytes, show

import npu_ops as npu
from npu_ops.bench.workloads.transformers import minilm_model, smollm2_model
from npu_ops.devices import every_call_on
from npu_ops.networks.network import Network
from npu_ops.pipeline import steps
from npu_ops.torch.models import as_onnx, resnet18


@contextmanager
def seconds_in(owner, name):
    """This thread's CPU time in each call, as PyTorch's other threads spin while they idle."""
    function, times = getattr(owner, name), []

    def timed(*arguments, **options):
        start = time.thread_time()
        result = function(*arguments, **options)
        times.append(time.thread_time() - start)
        return result

    with mock.patch.object(owner, name, timed):
        yield times


def resnet(name, call):
    """Only `Network.run` is timed, which leaves out the framework's guards and recompiling."""
    x = torch.ones(2, 3, 224, 224)
    call(x)
    with npu.profile(timed=False) as counts:
        call(x)
    show(f"ResNet-18 from {name}: dispatches", counts.dispatches, "", "5 or less")
    with mock.patch("numpy.copyto", lambda *_, **__: None), seconds_in(Network, "run") as calls:
        for _ in range(200):
            call(x)
    show("  a repeated call, without the input's copy", 1e6 * median(calls), "us", "300 or less")
    totals, rests = [], []
    for batch in range(3, 8):
        with seconds_in(Network, "run") as calls, seconds_in(steps, "cached_lower") as planning:
            call(torch.ones(batch, 3, 224, 224))
        totals.append(sum(calls))
        rests.append(sum(calls) - sum(planning))
    show("  a new batch", 1e3 * median(totals), "ms", "50 or less")
    show("  the same, without the operators' planning", 1e3 * median(rests), "ms", "50 or less")


def compiled(function):
    torch.compiler.reset()
    options = {"precision": "high", "frozen_weights": True, "placement": "array"}
    return torch.compile(function, backend="npu_ops", options=options)


def sentences():
    model = compiled(minilm_model(transformers, torch.bfloat16).eval())

    def call(length):
        tokens = torch.ones(1, length, dtype=torch.int64)
        with seconds_in(Network, "run") as calls:
            model(input_ids=tokens, attention_mask=tokens)
        return sum(calls)

    repeated = median(call(12) for _ in range(200))
    show("MiniLM, one sentence: a repeated call", 1e6 * repeated, "us", "300 or less")
    show("  a new length", 1e3 * median(map(call, range(13, 120, 9))), "ms", "50 or less")


def tokens(cache):
    """The cache passes three of its window's lengths."""
    model = smollm2_model(transformers, torch.bfloat16).eval()
    model.forward, count = compiled(model.forward), 280
    options = {"min_new_tokens": count, "max_new_tokens": count, "cache_implementation": cache}
    with seconds_in(Network, "run") as calls:
        model.generate(torch.ones(1, 120, dtype=torch.int64), pad_token_id=0, **options)
    show(f"SmolLM2, {cache} cache: the next token", 1e3 * median(calls), "ms", "1 or less")
    show(
        "  a token that needs a new plan", 1e3 * median(sorted(calls[3:])[-3:]), "ms", "50 or less"
    )


def minilm():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 20000, (8, 34))
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    ours = npu.onnx.InferenceSession(path, placement="array")
    for name, session in (
        ("in ONNX Runtime", ort.InferenceSession(path)),
        ("the host's share", ours),
    ):
        seconds = min(cpu_seconds(lambda s=session: s.run(None, feeds)) for _ in range(10))
        show(f"MiniLM in f32, 8 x 34 tokens: {name}", 1e3 * seconds, "ms", "ours below theirs")


def distilgpt2():
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def generate():
        model.generate(torch.arange(8)[None], min_new_tokens=5, max_new_tokens=5, pad_token_id=0)
        return resident_bytes("VmRSS") / 1e9

    show("distilgpt2, five tokens: the process in eager mode", generate(), "GB", "none")
    model.forward = torch.compile(model.forward, backend="npu_ops", options={"placement": "array"})
    show("  the same through the backend", generate(), "GB", "one more copy of the weights")


@torch.no_grad()
def main():
    with every_call_on(IdleNpu()):
        if "--download" in sys.argv:
            distilgpt2()
            minilm()
        model = resnet18().eval()
        options = {"frozen_weights": True, "placement": "array"}
        resnet("PyTorch", torch.compile(model, backend="npu_ops", dynamic=True, options=options))
        session = npu.onnx.InferenceSession(
            as_onnx(model, torch.ones(1, 3, 224, 224)), placement="array"
        )
        resnet("ONNX", lambda x: session.run(None, {"x": x.numpy()}))
        sentences()
        tokens("dynamic")
        tokens("static")


if __name__ == "__main__":
    main()
