"""What a pooling call asks for."""

from typing import Literal, NamedTuple

from npu_ops.designs.axis import Axis
from npu_ops.hardware.formats import DType

Kind = Literal["max", "avg", "rms", "l2"]


class Pool(NamedTuple):
    """The input is [planes, rows, columns, channels]. NCHW is N * C planes of one channel."""

    operator: str  # for error messages
    kind: Kind
    dtype: DType
    out_dtype: DType
    rows: Axis
    columns: Axis
    channels: int = 1
    count_include_pad: bool = True
    return_indices: bool = False
