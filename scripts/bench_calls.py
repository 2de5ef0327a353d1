"""The host's time for each operator, and for hard plans: python scripts/bench_calls.py

It is measured as in bench_host.py, with the arrays in device buffers.
"""

from functools import partial

import numpy as np
from bench_host import IdleNpu, cpu_seconds, show

import npu_ops as npu
from npu_ops import post
from npu_ops.devices import every_call_on
from npu_ops.hardware.formats import BF16, F32, I8, U8

RANDOM = np.random.default_rng(0)


def ones(*shape, dtype=BF16):
    return npu.asarray(np.ones(shape, dtype))


def repeated_calls():
    matrix, row, heads = ones(1024, 1024), ones(1024), ones(1, 8, 128, 64)
    image, table = ones(8, 56, 56, 64), ones(1000, 64)
    packed, filters = npu.pack_linear(matrix), npu.pack_conv2d(ones(64, 64, 3, 3))
    integers = npu.Quantised(ones(1024, 1024, dtype=I8), 0.1, 3)
    return {
        "max_pool2d": partial(npu.max_pool2d, image, 3, 2, 1, layout="NHWC"),
        "global_avg_pool2d": partial(npu.global_avg_pool2d, image, layout="NHWC"),
        "grid_dropout": partial(npu.grid_dropout, ones(8, 224, 224, 3, dtype=U8), 4),
        "scatter_nd, in place": partial(
            npu.scatter_nd, table, np.arange(0, 64, 2)[:, None], ones(32, 64), out=table
        ),
        "gemm": partial(npu.gemm, matrix, matrix),
        "gemm, fused": partial(npu.gemm, matrix, npu.pack(matrix), row, post_ops=post.relu()),
        "gemm, quantised": partial(
            npu.gemm, integers, npu.pack(integers.values), post_ops=post.quantise(0.5, np.int8(0))
        ),
        "matmul": partial(npu.matmul, matrix, matrix),
        "linear": partial(npu.linear, matrix, matrix, row),
        "linear, packed": partial(npu.linear, matrix, packed, row),
        "conv2d": partial(npu.conv2d, image, filters, ones(64), padding=1, layout="NHWC"),
        "softmax": partial(npu.softmax, matrix),
        "layer_norm": partial(npu.layer_norm, matrix, row, row),
        "rms_norm": partial(npu.rms_norm, matrix, row),
        "attention": partial(npu.scaled_dot_product_attention, heads, heads, heads),
        "element_wise": partial(npu.element_wise, matrix, post.relu()),
        "cat": partial(npu.cat, [matrix, matrix], 1),
        "pad": partial(npu.pad, image, (2, 2), layout="NHWC"),
        "interpolate": partial(npu.interpolate, image, scale_factor=2, layout="NHWC"),
    }


def compiled_chain(layers):
    weight = npu.pack(ones(256, 256))

    @npu.compile
    def chain(x):
        for _ in range(layers):
            x = npu.gemm(x, weight)
        return x

    return partial(chain, ones(16, 256))


def shared_boxes(images, count, *, in_place=False):
    x, corners = ones(images, 224, 224, 3, dtype=U8), RANDOM.integers(0, 224, (count, 2))
    boxes = np.hstack([corners, corners + RANDOM.integers(1, 16, (count, 2))])
    return partial(npu.grid_dropout, x, boxes=boxes, out=x if in_place else None)


def scattered_rows(count):
    table, indices = ones(50_000, 256, dtype=F32), RANDOM.integers(0, 50_000, (count, 1))
    return partial(npu.scatter_nd, table, indices, ones(count, 256, dtype=F32), "add", out=table)


NEW_CALLS = {
    "dropout, 1,000 boxes shared by 512 images": (partial(shared_boxes, 512, 1000), 100),
    "the same, in place": (partial(shared_boxes, 512, 1000, in_place=True), 100),
    "dropout, 10,000 boxes shared by 512 images": (partial(shared_boxes, 512, 10_000), 100),
    "scatter, 512 rows": (partial(scattered_rows, 512), 5),
    "scatter, 10,000 rows": (partial(scattered_rows, 10_000), 100),
}


def repeated_us(call):
    return 1e6 * min(cpu_seconds(call, 20) for _ in range(100))


def main():
    with every_call_on(IdleNpu()):
        for name, call in repeated_calls().items():
            show(f"a repeated call: {name}", repeated_us(call), "us", "30 or less")
        for layers in (2, 50):
            what = f"a repeated call of {layers} products under npu.compile"
            show(what, repeated_us(compiled_chain(layers)), "us", "none")
        for name, (make, target) in NEW_CALLS.items():
            least_ms = 1e3 * min(cpu_seconds(make()) for _ in range(10))
            show(f"a new call: {name}", least_ms, "ms", f"{target} or less")


if __name__ == "__main__":
    main()
