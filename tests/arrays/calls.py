"""A small call to every public function that takes tensors. A new operator adds a row."""

from functools import partial
from typing import NamedTuple

import numpy as np

import npu_ops as npu


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: str | None = None  # None stands for the call's own


class Row(NamedTuple):
    operator: str
    tensors: dict[str, Tensor]
    options: dict = {}  # noqa: RUF012
    dtypes: tuple[str, ...] = ("float32", "float16")

    def sample(self, dtype):
        """Small whole numbers, so that no sum depends on its order."""
        random = np.random.default_rng(0)
        return {
            name: random.integers(0, 4, tensor.shape).astype(tensor.dtype or dtype)
            for name, tensor in self.tensors.items()
        }

    def __call__(self, tensors, **options):
        arguments = self.options | tensors | options
        if "operand" in arguments:
            arguments.setdefault("post_ops", [npu.post.add(arguments.pop("operand"))])
        if self.operator == "cat":
            arguments.setdefault("tensors", [arguments.pop(f"tensor {n}") for n in range(2)])
        result = getattr(npu, self.operator)(**arguments)
        return result.data if isinstance(result, npu.PackedWeight) else result


# Odd sizes, so that rows of 8- and 16-bit elements end inside a word.
IMAGES = Tensor((2, 3, 5, 7))
WINDOW = {"kernel_size": (3, 2), "stride": 1, "padding": (1, 0, 0, 1), "dilation": 1}
WITH_BYTES = ("float32", "float16", "uint8")
pooling = partial(Row, tensors={"x": IMAGES})

ROWS = {
    "max": pooling("max_pool2d", options=WINDOW | {"layout": "NCHW"}, dtypes=WITH_BYTES),
    "avg": pooling("avg_pool2d", options=WINDOW | {"layout": "NHWC"}, dtypes=("bfloat16",)),
    "rms": pooling("rms_pool2d", options=WINDOW),
    "l2": pooling("l2_pool2d", options=WINDOW),
    "global-max": pooling("global_max_pool2d"),
    "global-avg": pooling("global_avg_pool2d"),
    "pad": pooling("pad", options={"pad": (1, 0, 2, 1)}, dtypes=WITH_BYTES),
    "interpolate": pooling("interpolate", options={"scale_factor": (1, 2)}, dtypes=WITH_BYTES),
    "element-wise": Row("element_wise", {"x": IMAGES, "operand": Tensor((3, 1, 7))}),
    "cat": Row("cat", {"tensor 0": IMAGES, "tensor 1": IMAGES}, {"dim": 1}, WITH_BYTES),
    "scatter": Row(
        "scatter_nd",
        {"data": Tensor((5, 4, 3)), "indices": Tensor((7, 2), "int64"), "updates": Tensor((7, 3))},
        {"reduction": "add", "mode": "raise"},
        WITH_BYTES,
    ),
    "gemm": Row(
        "gemm",
        {
            "a": Tensor((2, 5, 7)),
            "b": Tensor((7, 3)),
            "c": Tensor((5, 3)),
            "operand": Tensor((2, 5, 3)),
        },
        {"alpha": 2, "beta": 3, "precision": "highest"},
    ),
    "gemm-int8": Row(
        "gemm",
        {"a": Tensor((6, 8)), "b": Tensor((8, 4)), "c": Tensor((4,), "int32")},
        dtypes=("int8",),
    ),
    "conv": Row(
        "conv2d",
        {
            "x": IMAGES,
            "weight": Tensor((4, 3, 2, 3)),
            "bias": Tensor((4,)),
            "operand": Tensor((2, 4, 3, 4)),
        },
        {"stride": 2, "padding": 1, "dilation": (1, 1), "layout": "NCHW"},
    ),
    "dropout-grid": Row(
        "grid_dropout",
        {"images": IMAGES, "fill": Tensor((3,))},
        {"grid": 2, "roi": (1, 0, 7, 4), "rng": 5, "layout": "NCHW", "out_layout": "NHWC"},
        WITH_BYTES,
    ),
    "dropout-boxes": Row(
        "grid_dropout",
        {"images": Tensor((2, 5, 7, 3))},
        {"boxes": [(1, 1, 4, 3), (5, 0, 7, 5)], "fill": 9},
        WITH_BYTES,
    ),
    "matmul": Row("matmul", {"a": Tensor((2, 5, 7)), "b": Tensor((7, 3))}, dtypes=("float16",)),
    "linear": Row(
        "linear",
        {"x": Tensor((2, 5, 7)), "weight": Tensor((3, 7)), "bias": Tensor((3,))},
        dtypes=("float16",),
    ),
    "softmax": Row("softmax", {"x": IMAGES}, {"axis": 2}),
    "layer-norm": Row("layer_norm", {"x": IMAGES, "weight": Tensor((7,)), "bias": Tensor((7,))}),
    "rms-norm": Row("rms_norm", {"x": IMAGES, "weight": Tensor((7,))}, dtypes=("float16",)),
    "attention": Row(
        "scaled_dot_product_attention",
        {"q": IMAGES, "k": IMAGES, "v": IMAGES, "attn_mask": Tensor((5, 5))},
        {"precision": "highest"},
    ),
    "pack-linear": Row("pack_linear", {"weight": Tensor((3, 7))}),
    "pack": Row("pack", {"b": Tensor((7, 3))}),
    "pack-conv": Row("pack_conv2d", {"weight": Tensor((4, 3, 2, 3))}),
    "asarray": Row("asarray", {"x": IMAGES}, dtypes=("float16",)),
}
