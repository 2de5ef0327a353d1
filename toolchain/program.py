"""An array program: the tiles, FIFOs and kernels of one xclbin. It knows no shape."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import Array
from npu_ops.hardware.schedule import Port, Schedule

if TYPE_CHECKING:
    from npu_ops.toolchain.iron import Iron, ObjectFifoHandle, Worker

# Every kernel of a program is compiled from its one source into this object.
KERNEL_OBJECT = "kernels.o"


class Wiring(NamedTuple):
    """What a design builds: its workers, and the FIFO handle behind each shim port."""

    workers: Sequence[Worker]
    ports: Mapping[Port, ObjectFifoHandle]


class KnownAnswer(NamedTuple):
    """A small run whose result is worked out without the array.

    It tests a program on first use of a real device, and is the runtime sequence that the program
    is compiled with.
    """

    schedule: Schedule
    operands: Sequence[Array]  # C-contiguous, as they are before the run
    holds: Callable[[Sequence[Array]], bool]  # given the operands after it


@dataclass(frozen=True)
class ArrayProgram:
    """The name, such as `scatter-f32`, is unique for a chip and safe as a file name."""

    name: str
    chip: Chip
    design: Callable[[Iron], Wiring] = field(compare=False)
    source: Path = field(compare=False)
    defines: Mapping[str, str | int] = field(compare=False)
    known_answers: Callable[[], Sequence[KnownAnswer]] = field(compare=False)
