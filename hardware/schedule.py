"""A schedule: everything about one run that depends on shapes, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu_ops.hardware.chips import RUN_CYCLE_BUDGET
from npu_ops.hardware.dma import Pattern
from npu_ops.hardware.sizes import WORD_BYTES

# Host buffer 0 holds the parameter words, then scratch. Operands are buffers 1 and up.
CONTROL = 0


class Port(NamedTuple):
    """The shim end of an object FIFO, pinned so that a schedule needs nothing from the compiler."""

    fifo: str
    column: int
    channel: int
    fills: bool  # from the host into the array; otherwise it drains


class Transfer(NamedTuple):
    """Queue one shim task. Offsets count words from the word that holds the buffer's first byte."""

    port: Port
    buffer: int
    pattern: Pattern


class Wait(NamedTuple):
    """Await one task, then free the descriptors of all that it proves finished, itself included.

    A task is named by its position among the schedule's transfers.
    """

    task: int
    finished: tuple[int, ...]


Step = Transfer | Wait


# Compared by identity, so that a device can remember its own form of a schedule cheaply.
@dataclass(frozen=True, eq=False)
class Schedule:
    """One run. It leaves every FIFO empty and every core ready for the next."""

    steps: tuple[Step, ...]
    parameters: NDArray[np.uint32]
    scratch_words: int
    cores: int  # how many have work
    # An upper estimate. A schedule that gives none is taken to fill a run.
    cycles: int = RUN_CYCLE_BUDGET

    def transfers(self) -> Sequence[Transfer]:
        return self._transfers

    @cached_property
    def _transfers(self) -> list[Transfer]:
        return [step for step in self.steps if isinstance(step, Transfer)]

    @property
    def control_words(self) -> int:
        return len(self.parameters) + self.scratch_words

    @cached_property
    def awaited(self) -> frozenset[int]:
        return frozenset([step.task for step in self.steps if isinstance(step, Wait)])

    @cached_property
    def dram_bytes(self) -> int:
        return WORD_BYTES * sum(transfer.pattern.words for transfer in self.transfers())

    @cached_property
    def extents(self) -> dict[int, int]:
        """How many words long each buffer must be."""
        extents = {CONTROL: self.control_words}
        for _, buffer, pattern in self.transfers():
            if (end := pattern.end) > extents.get(buffer, -1):
                extents[buffer] = end
        return extents
