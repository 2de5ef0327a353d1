"""Grid dropout on batches of pictures."""

from functools import partial
from typing import Any

import numpy as np

import npu_ops as npu
from npu_ops.bench.targets import Target, dram_speed, share
from npu_ops.bench.workload import Call, Case, Workload, values
from npu_ops.hardware.formats import BF16, F16, F32, U8, DType

HALF = share(0.5)


def _dropout(
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    grid: int,
    target: Target = dram_speed,
    *,
    view: Any = None,
    layout: str = "NHWC",
    out_layout: str | None = None,
) -> Workload:
    def prepare() -> Case:
        images = values(shape, dtype)
        if view:
            # The copy of an ordinary array into a device buffer would undo the view.
            images = npu.asarray(images)[view]
        options: dict[str, Any] = {"rng": 0, "layout": layout, "out_layout": out_layout}

        def on_cpu() -> Call:
            order = out_layout or layout
            source = images.transpose([layout.index(axis) for axis in order])
            size = images.shape[layout.index("H")], images.shape[layout.index("W")]

            def paint() -> None:
                result = source.copy().transpose([order.index(axis) for axis in "NHWC"])
                holes = npu.grid_boxes([size] * len(result), grid, rng=0)
                for image, boxes in zip(result, holes, strict=True):
                    for left, top, right, bottom in boxes.tolist():
                        image[top:bottom, left:right] = 0

            return paint

        return Case(partial(npu.grid_dropout, images, grid, **options), on_cpu)

    return Workload(f"dropout/{name}", prepare, [target])


WORKLOADS = (
    _dropout("imagenet-u8", (128, 224, 224, 3), U8, 10),
    _dropout("imagenet-small-batch-u8", (32, 224, 224, 3), U8, 4),
    _dropout("imagenet-f32-nchw", (32, 3, 224, 224), F32, 10, layout="NCHW"),
    _dropout("odd-u8", (3, 2161, 3839, 3), U8, 7),
    _dropout("odd-bf16-nchw", (37, 3, 299, 301), BF16, 5, layout="NCHW"),
    _dropout("cifar-u8", (4096, 32, 32, 3), U8, 4),
    _dropout("mnist-u8", (10000, 28, 28, 1), U8, 4),
    _dropout("to-nchw-u8", (64, 224, 224, 3), U8, 10, HALF, out_layout="NCHW"),
    _dropout("to-nchw-odd-u8", (64, 227, 227, 3), U8, 10, HALF, out_layout="NCHW"),
    _dropout("to-nhwc-f16", (32, 3, 224, 224), F16, 10, HALF, layout="NCHW", out_layout="NHWC"),
    _dropout("cropped-u8", (64, 256, 256, 3), U8, 10, HALF, view=np.s_[:, 15:239, 15:239]),
    _dropout("rgb-of-rgba-u8", (64, 224, 224, 4), U8, 10, HALF, view=np.s_[..., :3]),
    _dropout("upside-down-u8", (64, 224, 224, 3), U8, 10, HALF, view=np.s_[:, ::-1]),
    _dropout("mirrored-u8", (64, 224, 224, 3), U8, 10, HALF, view=np.s_[:, :, ::-1]),
)
