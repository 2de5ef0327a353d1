"""Matrix products: large, awkward, thin, and as transformers have them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

import npu_ops as npu
from npu_ops.bench.roofline import FLOAT_PEAK, INT8_PEAK
from npu_ops.bench.targets import Target, share, tops
from npu_ops.bench.workload import Call, Case, Workload, values
from npu_ops.hardware.chips import NPU1, NPU2, Chip
from npu_ops.hardware.formats import BF16, F16, F32, I8, DType

Sizes = tuple[int, int, int]  # M, K and N

_CUBE = 4096, 4096, 4096
_WIDE = 2048, 2048, 8192
_ODD = 1999, 2003, 2011
_ODD_SHARE = 0.7


def _gemm(
    name: str,
    sizes: Sizes,
    dtype: DType,
    *targets: Target,
    precision: str = "highest",
    b_is: str = "plain",
    chips: Sequence[Chip] = (NPU1, NPU2),
) -> Workload:
    """int8 gives int8. B is "plain", "transposed" or "packed"."""
    m, k, n = sizes

    def prepare() -> Case:
        a = values((m, k), dtype)
        b = values((n, k), dtype).T if b_is == "transposed" else values((k, n), dtype)
        weights = npu.pack(b, precision) if b_is == "packed" else b
        call = partial(npu.gemm, a, weights, precision=precision, out_dtype=dtype)
        return Case(call, lambda: partial(np.matmul, a.astype(F32), b.astype(F32)))

    return Workload(
        f"gemm/{name}", prepare, targets, chips, INT8_PEAK if dtype == I8 else FLOAT_PEAK
    )


def _fused() -> Case:
    m, k, n = _ODD
    a, b, bias, residual = (values(shape, BF16) for shape in ((m, k), (k, n), (n,), (m, n)))
    steps = npu.post.linear(0.5, 1), npu.post.add(residual), npu.post.clip(0, 6)

    def on_cpu() -> Call:
        x, w, c, r = (each.astype(F32) for each in (a, b, bias, residual))
        return lambda: np.clip((x @ w + c) * 0.5 + 1 + r, 0, 6)

    return Case(partial(npu.gemm, a, b, bias, post_ops=steps, precision="fast"), on_cpu)


def _batch(name: str, batch: int, sizes: Sizes, dtype: DType, b_is: str = "plain") -> Workload:
    m, k, n = sizes

    def prepare() -> Case:
        a = values((batch, m, k), dtype)
        b = (
            values((batch, n, k), dtype).mT
            if b_is == "transposed"
            else values((batch, k, n), dtype)
        )
        return Case(
            partial(npu.gemm, a, b), lambda: partial(np.matmul, a.astype(F32), b.astype(F32))
        )

    return Workload(f"gemm/{name}", prepare, [_FEW_OUTPUTS])


def _gram() -> Case:
    x = values((200_000, 16), BF16)
    return Case(
        partial(npu.gemm, x.T, x), lambda: partial(np.matmul, x.T.astype(F32), x.astype(F32))
    )


def _dot() -> Case:
    x, y = (values((10**6,), F32) for _ in range(2))
    return Case(partial(npu.gemm, x, y), lambda: partial(np.dot, x, y))


_on_npu2 = partial(_gemm, chips=[NPU2])
_DECODE, _FEW_OUTPUTS = share(0.85), share(0.3)

WORKLOADS = (
    _gemm("4096-i8", _CUBE, I8, tops(9, 22)),
    _gemm("4096-bf16", _CUBE, BF16, tops(4.5, 2.8)),
    _on_npu2("4096-bf16-high", _CUBE, BF16, tops(None, 9), precision="high"),
    _on_npu2("4096-bf16-fast", _CUBE, BF16, tops(None, 14), precision="fast"),
    _on_npu2(
        "wide-fast-transposed", _WIDE, BF16, tops(None, 14), precision="fast", b_is="transposed"
    ),
    _on_npu2("wide-fast-packed", _WIDE, BF16, tops(None, 17), precision="fast", b_is="packed"),
    _gemm("odd-i8", _ODD, I8, tops(9, 22, _ODD_SHARE)),
    _gemm("odd-bf16", _ODD, BF16, tops(4.5, 2.8, _ODD_SHARE)),
    _on_npu2("odd-bf16-high", _ODD, BF16, tops(None, 9, _ODD_SHARE), precision="high"),
    _on_npu2("odd-bf16-fast", _ODD, BF16, tops(None, 14, _ODD_SHARE), precision="fast"),
    _on_npu2(
        "odd-fast-packed", _ODD, BF16, tops(None, 17, _ODD_SHARE), precision="fast", b_is="packed"
    ),
    Workload("gemm/odd-fused-bf16-fast", _fused, [tops(4.5, 14, _ODD_SHARE)]),
    _gemm("decode-1-i8", (1, 4096, 4096), I8, _DECODE, b_is="packed"),
    _gemm("decode-1-bf16", (1, 4096, 11008), BF16, _DECODE, b_is="packed"),
    _gemm("decode-16-i8", (16, 4096, 11008), I8, _DECODE, b_is="packed"),
    _gemm("decode-16-bf16", (16, 4096, 4096), BF16, _DECODE, b_is="packed"),
    _gemm("decode-7-odd-bf16-plain", (7, 2053, 2063), BF16, _DECODE),
    _batch("batch-4x4-f32", 10_000, (4, 4, 4), F32),
    _batch("batch-16x16-bf16", 10_000, (16, 16, 16), BF16),
    _batch("batch-attention-bf16", 1536, (64, 32, 64), BF16, b_is="transposed"),
    Workload("gemm/gram-200000x16-bf16", _gram, [_FEW_OUTPUTS]),
    Workload("gemm/dot-million-f32", _dot, [_FEW_OUTPUTS]),
    _gemm("prompt-512-bf16-fast", (512, 4096, 11008), BF16, precision="fast", b_is="packed"),
    _gemm("vit-mlp-bf16-fast", (8 * 197, 768, 3072), BF16, precision="fast", b_is="packed"),
    _gemm("1024-f16", (1024, 1024, 1024), F16),
    _gemm("1024-f32", (1024, 1024, 1024), F32),
    _gemm("mnist-dense-f32", (1000, 784, 128), F32, b_is="packed"),
)
