"""Never run: `make lint` type-checks it. An ignore that is no longer needed fails there too."""

from typing import assert_type

import torch
from torch import Tensor

import npu_ops as npu
from npu_ops.hardware.formats import Array


def tensors_give_tensors(x: Tensor, array: Array) -> None:
    assert_type(npu.avg_pool2d(x, 2, out=x), Tensor)
    assert_type(npu.max_pool2d(x, 2), Tensor)
    assert_type(npu.max_pool2d(x, 2, return_indices=True), tuple[Tensor, Tensor])
    assert_type(npu.gemm(array, x, out_dtype=torch.float32), Tensor)
    assert_type(npu.conv2d(x, npu.pack_conv2d(x), post_ops=[npu.post.add(x)]), Tensor)
    assert_type(npu.scatter_nd((4,), x, x), Tensor)
    assert_type(npu.empty((2, 2), torch.bfloat16), Tensor)


def arrays_give_arrays(x: Array) -> None:
    assert_type(npu.gemm(x, x, alpha=2), Array)
    assert_type(npu.max_pool2d(x, kernel_size=2), Array)
    assert_type(npu.max_pool2d(x, 2, return_indices=True), tuple[Array, Array])
    npu.gemm(x, x, alpah=2)  # type: ignore[call-overload]
    npu.max_pool2d(x, 2, strid=2)  # type: ignore[call-overload]
