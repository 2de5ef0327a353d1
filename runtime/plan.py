"""What an operator hands to a device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from npu_ops.hardware.schedule import Schedule
from npu_ops.toolchain.program import ArrayProgram


class Choice(NamedTuple):
    """The row of a variant table that was taken, and why each better row was not."""

    variant: str
    passed_over: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Plan:
    """The runs of one call, in order. There are several when one could pass the time-out."""

    program: ArrayProgram
    schedules: tuple[Schedule, ...]
    choice: Choice
    tiling: str  # one line for `npu-ops explain`
    needed_read_bytes: int  # what any implementation must read and write: the roofline's traffic
    needed_write_bytes: int
    multiply_adds: int = 0
    # What it reads of its outputs it has first written, so a failed call can be repeated.
    starts_afresh: bool = False
