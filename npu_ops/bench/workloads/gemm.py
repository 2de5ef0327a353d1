"""Matrix products: large, awkward, thin, and as transformers have them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

import npu_ops as npu
from npu_ops.bench.roofline import FLOAT_PEAK, INT8_PEAK
from npu_ops.bench.targets import Target, share, times_baseline, tops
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


_on_npu2 = partial(_gemm, chips=[NPU2])

WORKLOADS = (
    _gemm("4096-i8", _CUBE, I8, tops(9.2, 26)),
    _gemm("4096-bf16", _CUBE, BF16, tops(4.2, 2.8)),
    _on_npu2("4096-bf16-high", _CUBE, BF16, tops(None, 6.5), precision="high"),
    _on_npu2("4096-bf16-fast", _CUBE, BF16, tops(None, 13), precision="fast"),
    _on_npu2(
        "wide-fast-transposed", _WIDE, BF16, tops(None, 17), precision="fast", b_is="transposed"
    ),
    _on_npu2("wide-fast-packed", _WIDE, BF16, tops(None, 20), precision="fast", b_is="packed"),
    _gemm("odd-i8", _ODD, I8, tops(9.2, 26, _ODD_SHARE)),
    _gemm("odd-bf16", _ODD, BF16, tops(4.2, 2.8, _ODD_SHARE)),
    _on_npu2("odd-bf16-high", _ODD, BF16, tops(None, 6.5, _ODD_SHARE), precision="high"),
    _on_npu2("odd-bf16-fast", _ODD, BF16, tops(None, 13, _ODD_SHARE), precision="fast"),
    Workload("gemm/odd-fused-bf16-fast", _fused, [times_baseline(2)]),
    _gemm("decode-1-i8", (1, 4096, 4096), I8, share(0.85), b_is="packed"),
    _gemm("decode-1-bf16", (1, 4096, 11008), BF16, share(0.85), b_is="packed"),
    _gemm("decode-16-i8", (16, 4096, 11008), I8, share(0.85), b_is="packed"),
    _gemm("decode-16-bf16", (16, 4096, 4096), BF16, share(0.85), b_is="packed"),
    _gemm("decode-7-odd-bf16-plain", (7, 2053, 2063), BF16, share(0.85)),
    _gemm("prompt-512-bf16-fast", (512, 4096, 11008), BF16, precision="fast", b_is="packed"),
    _gemm("vit-mlp-bf16-fast", (8 * 197, 768, 3072), BF16, precision="fast", b_is="packed"),
    _gemm("1024-f16", (1024, 1024, 1024), F16),
    _gemm("1024-f32", (1024, 1024, 1024), F32),
    _gemm("mnist-dense-f32", (1000, 784, 128), F32, b_is="packed"),
)
