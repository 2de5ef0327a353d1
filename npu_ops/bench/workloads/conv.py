"""ResNet-18's convolutions, in bf16 at batch 8."""

from functools import partial

import npu_ops as npu
from npu_ops.bench.targets import Target, tops
from npu_ops.bench.workload import Call, Case, Workload, torch_tensor, values
from npu_ops.hardware.formats import BF16
from npu_ops.operators.convolution import pack_conv2d

_BATCH = 8
_TWO_TOPS = tops(2, 2)


def _conv(
    name: str,
    side: int,
    channels: int,
    filters: int,
    *targets: Target,
    size: int = 3,
    stride: int = 1,
    layout: str = "NHWC",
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

        arguments = x, pack_conv2d(weight), bias, stride, size // 2
        return Case(partial(npu.conv2d, *arguments, layout=layout), on_cpu)

    return Workload(f"conv/{name}", prepare, targets)


WORKLOADS = (
    _conv("56x64", 56, 64, 64, _TWO_TOPS),
    _conv("28x128", 28, 128, 128, _TWO_TOPS),
    _conv("14x256", 14, 256, 256, _TWO_TOPS),
    _conv("7x512", 7, 512, 512, _TWO_TOPS),
    _conv("56x64-stride2", 56, 64, 128, _TWO_TOPS, stride=2),
    _conv("28x128-stride2", 28, 128, 256, _TWO_TOPS, stride=2),
    _conv("14x256-stride2", 14, 256, 512, _TWO_TOPS, stride=2),
    _conv("28x128-nchw", 28, 128, 128, _TWO_TOPS, layout="NCHW"),
    _conv("stem-7x7", 224, 3, 64, size=7, stride=2),
    _conv("odd-37x45", 37, 45, 51),
)
