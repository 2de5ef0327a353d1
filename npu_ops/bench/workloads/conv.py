"""ResNet-18's convolutions, in bf16 at batch 8."""

from functools import partial

import npu_ops as npu
from npu_ops.bench.roofline import Roofline
from npu_ops.bench.targets import Limit, Target
from npu_ops.bench.workload import Call, Case, Workload, torch_tensor, values
from npu_ops.hardware.chips import NPU1, NPU2
from npu_ops.hardware.formats import BF16
from npu_ops.operators.convolution.functions import pack_conv2d
from npu_ops.simulator.timing.playback import dram_us

_BATCH = 8
# What `gemm/4096-bf16` and `gemm/wide-fast-packed` reach.
_GEMM_TOPS = {"highest": {NPU1: 5.0, NPU2: 2.9}, "fast": {NPU2: 18.5}}


def _near_gemm(precision: str) -> Target:
    """Less the empty run, 60 % of GEMM's rate or 70 % of DRAM's."""

    def limit(work: Roofline, _: float | None) -> Limit:
        rate = 0.6 * _GEMM_TOPS[precision][work.chip]
        moving_us = dram_us(work.chip, work.read_bytes, work.write_bytes) / 0.7
        return Limit(f"{rate:.3g} TOPS net", work.empty_run_us + max(work.us_at(rate), moving_us))

    return limit


def _conv(
    name: str,
    side: int,
    channels: int,
    filters: int,
    *,
    size: int = 3,
    stride: int = 1,
    layout: str = "NHWC",
    precision: str = "highest",
    has_target: bool = True,
) -> Workload:
    def prepare() -> Case:
        sizes = {"N": _BATCH, "C": channels, "H": side, "W": side}
        x = values([sizes[axis] for axis in layout], BF16)
        weight, bias = values((filters, channels, size, size), BF16), values((filters,), BF16)

        def on_cpu() -> Call:
            from torch.nn import functional

            planes = torch_tensor(x).permute([layout.index(axis) for axis in "NCHW"])
            tensors = planes, torch_tensor(weight), torch_tensor(bias)
            return partial(functional.conv2d, *tensors, stride, size // 2)

        arguments = x, pack_conv2d(weight, precision), bias, stride, size // 2
        return Case(partial(npu.conv2d, *arguments, layout=layout, precision=precision), on_cpu)

    return Workload(
        f"conv/{name}", prepare, [_near_gemm(precision)] * has_target, [*_GEMM_TOPS[precision]]
    )


WORKLOADS = (
    _conv("56x64", 56, 64, 64),
    _conv("28x128", 28, 128, 128),
    _conv("14x256", 14, 256, 256),
    _conv("7x512", 7, 512, 512),
    _conv("56x64-stride2", 56, 64, 128, stride=2),
    _conv("28x128-stride2", 28, 128, 256, stride=2),
    _conv("14x256-stride2", 14, 256, 512, stride=2),
    _conv("56x64-fast", 56, 64, 64, precision="fast"),
    _conv("14x256-fast", 14, 256, 256, precision="fast"),
    _conv("28x128-nchw", 28, 128, 128, layout="NCHW", has_target=False),
    _conv("stem-7x7", 224, 3, 64, size=7, stride=2, has_target=False),
    _conv("odd-37x45", 37, 45, 51, has_target=False),
)
