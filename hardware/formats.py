"""The number formats that tensors may have, under the short names that programs carry."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

F32: DType = np.dtype(np.float32)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
I8: DType = np.dtype(np.int8)
U8: DType = np.dtype(np.uint8)
I16: DType = np.dtype(np.int16)
U16: DType = np.dtype(np.uint16)
I32: DType = np.dtype(np.int32)
U32: DType = np.dtype(np.uint32)

FLOATS = (F32, F16, BF16)

SHORT_NAMES = {
    F32: "f32",
    F16: "f16",
    BF16: "bf16",
    I8: "i8",
    U8: "u8",
    I16: "i16",
    U16: "u16",
    I32: "i32",
    U32: "u32",
}


def dtype_named(name: str) -> DType:
    """The dtype for a short name such as `bf16`, or for any name that NumPy knows."""
    return np.dtype({short: dtype for dtype, short in SHORT_NAMES.items()}.get(name, name))
