"""ResNet-18's 3x3 convolutions at batch 8 in int8, and a language model's weights in few bits."""

from functools import partial

import numpy as np

import npu_ops as npu
from npu_ops.bench.roofline import INT8_PEAK, Roofline
from npu_ops.bench.targets import Limit, share
from npu_ops.bench.workload import Call, Case, Workload, torch_tensor, values
from npu_ops.hardware.chips import NPU1
from npu_ops.hardware.formats import BF16, F32, I8, I32, U8
from npu_ops.simulator.timing.playback import dram_us

_BATCH, _DEPTH = 8, 4096
_GEMM_SHARE, _DRAM_SHARE = 0.6, 0.7


def _near_the_gemm(work: Roofline, _: float | None) -> Limit:
    """Less the empty run, a share of the int8 GEMM's target rate or of DRAM's."""
    gemm_tops = 9 if work.chip == NPU1 else 22
    moving_us = dram_us(work.chip, work.read_bytes, work.write_bytes)
    most_us = max(work.us_at(gemm_tops * _GEMM_SHARE), moving_us / _DRAM_SHARE)
    return Limit(f"{work.empty_run_us + most_us:,.0f} us", work.empty_run_us + most_us)


def _conv(side: int, channels: int, stride: int = 1) -> Workload:
    def prepare() -> Case:
        filters = stride * channels
        x, weight = (
            values((_BATCH, side, side, channels), U8),
            values((filters, channels, 3, 3), I8),
        )
        packed = npu.pack_conv2d(npu.Quantised(weight, np.linspace(0.001, 0.002, filters)))
        bias, last = values((filters,), I8).astype(I32), npu.post.quantise(0.1, np.uint8(0))

        def on_cpu() -> Call:
            from torch.nn import functional

            tensors = torch_tensor(x).permute(0, 3, 1, 2), torch_tensor(weight), torch_tensor(bias)
            return partial(functional.conv2d, *tensors, stride, 1)

        arguments = npu.Quantised(x, 0.02), packed, bias, stride, 1
        return Case(partial(npu.conv2d, *arguments, post_ops=last, layout="NHWC"), on_cpu)

    name = f"quantised/conv-{side}x{channels}" + "-stride2" * (stride == 2)
    return Workload(name, prepare, [_near_the_gemm], peak=INT8_PEAK)


def _decode(rows: int, bits: int, columns: int) -> Workload:
    def prepare() -> Case:
        a, b = values((rows, _DEPTH), BF16), values((_DEPTH, columns), BF16)
        call = partial(npu.gemm, a, npu.pack(b, bits=bits))
        return Case(call, lambda: partial(np.matmul, a.astype(F32), b.astype(F32)))

    return Workload(f"quantised/decode-{rows}-{bits}bit", prepare, [share(0.85)])


_LAYERS = (56, 64), (28, 128), (14, 256), (7, 512)

WORKLOADS = (
    *(_conv(*layer) for layer in _LAYERS),
    *(_conv(*layer, 2) for layer in _LAYERS[:-1]),
    _decode(1, 8, 4096),
    _decode(4, 8, 11008),
    _decode(1, 4, 4096),
    _decode(4, 4, 11008),
)
