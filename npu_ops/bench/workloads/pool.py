"""Pooling, as networks use it and at awkward sizes."""

from functools import partial
from typing import Any

import npu_ops as npu
from npu_ops.bench.targets import Target, dram_speed, share
from npu_ops.bench.workload import Call, Case, Workload, torch_tensor, values
from npu_ops.hardware.formats import BF16, F16, F32, I8, U8, DType

Window = tuple[int, int, int] | None  # size, stride and padding; None for a whole plane

HALF = share(0.5)


def _pool(
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    kind: str,
    window: Window = None,
    target: Target = dram_speed,
    **options: Any,
) -> Workload:
    def prepare() -> Case:
        x = values(shape, dtype)
        function = getattr(npu, f"{kind}_pool2d" if window else f"global_{kind}_pool2d")

        def on_cpu() -> Call:
            from torch.nn import functional

            planes = torch_tensor(x)
            if options.get("layout") == "NHWC":
                planes = planes.permute(0, 3, 1, 2)
            if not window:
                return partial(planes.amax if kind == "max" else planes.mean, (2, 3))
            if kind in ("max", "avg"):
                return partial(getattr(functional, f"{kind}_pool2d"), planes, *window)
            return lambda: functional.avg_pool2d(planes.square(), *window).sqrt()

        return Case(partial(function, x, *window or (), **options), on_cpu)

    return Workload(f"pool/{name}", prepare, [target])


WORKLOADS = (
    _pool("max2-mnist-f32", (1000, 8, 28, 28), F32, "max", (2, 2, 0), share(0.9)),
    _pool("max3-resnet-f32", (8, 64, 112, 112), F32, "max", (3, 2, 1)),
    _pool("max3-resnet-bf16", (8, 64, 112, 112), BF16, "max", (3, 2, 1)),
    _pool("max3-resnet-i8-nhwc", (32, 112, 112, 64), I8, "max", (3, 2, 1), layout="NHWC"),
    _pool("max2-vgg-i8", (8, 64, 224, 224), I8, "max", (2, 2, 0)),
    _pool("max2-vgg-f16-nhwc", (4, 224, 224, 64), F16, "max", (2, 2, 0), layout="NHWC"),
    _pool("max3-same-bf16", (32, 192, 28, 28), BF16, "max", (3, 1, 1)),
    _pool("max3-odd-i8", (61, 37, 113, 111), I8, "max", (3, 2, 1)),
    _pool("max3-stride3-odd-f16", (13, 29, 101, 103), F16, "max", (3, 3, 0)),
    _pool("avg2-densenet-f32", (16, 128, 56, 56), F32, "avg", (2, 2, 0)),
    _pool("avg2-densenet-bf16-nhwc", (32, 56, 56, 128), BF16, "avg", (2, 2, 0), layout="NHWC"),
    _pool("avg2-photos-u8-nhwc", (8, 1080, 1920, 3), U8, "avg", (2, 2, 0), layout="NHWC"),
    _pool("avg3-odd-f16", (17, 31, 147, 149), F16, "avg", (3, 2, 1)),
    _pool("avg3-odd-i8-nhwc", (23, 71, 73, 67), I8, "avg", (3, 2, 1), layout="NHWC"),
    _pool("avg3-same-bf16", (16, 192, 35, 35), BF16, "avg", (3, 1, 1)),
    _pool("global-avg-resnet-f32", (96, 2048, 7, 7), F32, "avg"),
    _pool("global-avg-resnet-bf16-nhwc", (64, 7, 7, 2048), BF16, "avg", layout="NHWC"),
    _pool("global-avg-large-i8", (3, 5, 1531, 1537), I8, "avg"),
    _pool("global-max-odd-f16", (29, 67, 53, 55), F16, "max"),
    _pool("avg3-same-f32", (16, 192, 35, 35), F32, "avg", (3, 1, 1), HALF),
    _pool("max5-yolo-bf16", (32, 512, 20, 20), BF16, "max", (5, 1, 2), HALF),
    _pool("max7-same-i8-nhwc", (16, 56, 56, 256), I8, "max", (7, 1, 3), HALF, layout="NHWC"),
    _pool("avg7-same-bf16", (8, 128, 56, 56), BF16, "avg", (7, 1, 3), HALF),
    _pool("rms3-f32", (8, 64, 112, 112), F32, "rms", (3, 2, 1), HALF),
    _pool("l2-2-bf16", (16, 64, 112, 112), BF16, "l2", (2, 2, 0), HALF),
    _pool("max2-indices-f32", (8, 64, 112, 112), F32, "max", (2, 2, 0), HALF, return_indices=True),
    _pool("max3-one-image-bf16", (1, 64, 112, 112), BF16, "max", (3, 2, 1)),
)
