"""A built-in front end for the part of IRON 1.4 that the designs use.

It prints what real IRON prints, and refuses several things that real IRON accepts and the chip
gets wrong. A design is handed one front end or the other as an `Iron`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from npu_ops.hardware.chips import Chip
from npu_ops.toolchain.iron.arrays import TensorAccessPattern
from npu_ops.toolchain.iron.fifos import ObjectFifo as ObjectFifo
from npu_ops.toolchain.iron.fifos import ObjectFifoHandle as ObjectFifoHandle
from npu_ops.toolchain.iron.graph import print_module
from npu_ops.toolchain.iron.sequence import Runtime, TaskGroup
from npu_ops.toolchain.iron.tiles import Tile as Tile
from npu_ops.toolchain.iron.tracing import Value, if_nonzero, range_
from npu_ops.toolchain.iron.workers import Buffer as Buffer
from npu_ops.toolchain.iron.workers import Kernel as Kernel
from npu_ops.toolchain.iron.workers import Worker as Worker

_Printer = Callable[[Chip, Runtime, Sequence[Worker]], str]


class Iron(NamedTuple):
    Buffer: type[Buffer]
    Kernel: type[Kernel]
    ObjectFifo: type[ObjectFifo]
    Runtime: type[Runtime]
    TaskGroup: type[TaskGroup]
    TensorAccessPattern: type[TensorAccessPattern]
    Tile: type[Tile]
    Worker: type[Worker]
    range_: Callable[[int | Value], Iterator[None]]
    if_nonzero: Callable[[Value], AbstractContextManager[object]]
    print_module: _Printer  # in MLIR's generic form


BUILT_IN = Iron(
    Buffer,
    Kernel,
    ObjectFifo,
    Runtime,
    TaskGroup,
    TensorAccessPattern,
    Tile,
    Worker,
    range_,
    if_nonzero,
    print_module,
)
