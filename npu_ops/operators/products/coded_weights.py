"""Weights in 4 or 8 bits, for products of floats."""

import math

import numpy as np

from npu_ops.designs.gemm.kernels import PRECISIONS
from npu_ops.designs.gemm.products.expansion import (
    EXPANDED_DTYPES,
    Codes,
    expansion_of,
    lay_out,
    quantised,
)
from npu_ops.designs.gemm.products.packing import Packing
from npu_ops.devices import get_device
from npu_ops.hardware.formats import U8, Array
from npu_ops.operators.arguments import check_size, shown
from npu_ops.operators.packed import PackedWeight
from npu_ops.runtime.profiling import count_copy
from npu_ops.runtime.weights import frozen_bytes


def checked_bits(operator: str, name: str, bits: object) -> int:
    if not isinstance(bits, int | np.integer) or bits not in (4, 8):
        raise ValueError(f"{operator}: {name} is {shown(bits)}; it must be 8, 4 or None")
    return int(bits)


def in_bits(weight: Array, bits: object, device: str | None) -> PackedWeight:
    bits = checked_bits("pack", "bits", bits)
    if weight.dtype not in EXPANDED_DTYPES:
        raise TypeError(f"pack: b is {weight.dtype}; with bits, it must be of a float type")
    if weight.ndim != 2 or not weight.size:
        raise ValueError(f"pack: b has shape {weight.shape}; with bits, it must be a full matrix")
    with np.errstate(invalid="ignore"):
        return packed_codes(quantised(weight, bits), device)


def packed_codes(codes: Codes, device: str | None) -> PackedWeight:
    """It serves every precision."""
    if not np.isfinite(codes.scales).all():
        raise ValueError("pack: b holds an infinity or a NaN, which no code can stand for")
    (columns, depth), expansion = codes.values.shape, expansion_of(codes)
    packing = Packing.of_b(columns)._replace(expansion=expansion)
    shape = packing.shape((columns, 1, depth), expansion.dtype)
    check_size("pack", "the packed weight", shape, U8)
    count_copy(math.prod(shape))
    data = frozen_bytes(
        get_device(device).memory,
        math.prod(shape),
        lambda flat: lay_out(flat.reshape(shape)[:, 0], codes, expansion),
    )
    described = (depth, columns), expansion.dtype, PRECISIONS[0], "pack"
    return PackedWeight(*described, data.reshape(shape), packing)
