"""What every core does for each job, with the kernels of `gemm/gemm.cc`."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from npu_ops.designs.gemm.kernels import SLICES_PER_CHUNK, Kernel
from npu_ops.designs.lanes import words_type
from npu_ops.toolchain.program import KERNEL_OBJECT

if TYPE_CHECKING:
    from npu_ops.toolchain.iron import Iron


class _Count(IntEnum):
    """The first words of a core's state, as `gemm::Control` lays them out."""

    TILES = 0
    PAIRED_STEPS = 1
    STEPS = 2
    COLUMN_OBJECTS = 3
    ROW_OBJECTS = 4
    OWN_OBJECTS = 5
    RELAYED_OBJECTS = 6
    KEPT_OBJECTS = 7
    LAST_OBJECTS = 8


def declare_functions(kernel: Kernel, iron: Iron) -> dict[str, Any]:
    column, row = map(words_type, kernel.feed_bytes)
    result, state = words_type(kernel.result_bytes), words_type(kernel.state_bytes)
    objects: dict[str, list[Any]] = {
        "take_column": [column],
        "take_row": [row],
        "step": [],
        "pack": [result],
        "relay": [result, result],
        "keep": [result],
        "end_tile": [],
        "emit": [result],
    }
    if kernel.multiplies_objects:
        objects |= {"add_objects": [column, row]}
    elif kernel.square:
        objects |= {"convert": [column, row], "add_converted": []}
    types = {"start": [column, state, np.int32]} | {
        name: [*taken, state] for name, taken in objects.items()
    }
    return {name: iron.Kernel(f"gemm_{name}", KERNEL_OBJECT, each) for name, each in types.items()}


def core_program(kernel: Kernel, iron: Iron, names: list[str], core: int) -> Callable[..., None]:
    """It takes its FIFOs and state, the functions by those names, and any FIFO from above."""

    def run_job(column: Any, row: Any, result: Any, state: Any, *rest: Any) -> None:
        functions, above = dict(zip(names, rest, strict=False)), rest[len(names) :]

        def times(count: _Count) -> Any:
            return iron.range_(state[int(count)])

        def call(name: str, *fifos: Any) -> None:
            functions[name](*(fifo.acquire(1) for fifo in fifos), state)
            for fifo in fifos:
                fifo.release(1)

        def repeat(count: _Count, name: str, *fifos: Any) -> None:
            for _ in times(count):
                call(name, *fifos)

        functions["start"](column.acquire(1), state, core)
        column.release(1)
        if kernel.square:
            # The header is the first slice of a whole chunk.
            for _ in iron.range_(SLICES_PER_CHUNK - 1):
                column.acquire(1)
                column.release(1)
        for _ in times(_Count.TILES):
            if kernel.multiplies_objects:
                repeat(_Count.PAIRED_STEPS, "add_objects", column, row)
            elif kernel.square:
                for _ in times(_Count.PAIRED_STEPS):
                    call("convert", column, row)
                    call("add_converted")
            for _ in times(_Count.STEPS):
                repeat(_Count.COLUMN_OBJECTS, "take_column", column)
                repeat(_Count.ROW_OBJECTS, "take_row", row)
                call("step")
            repeat(_Count.OWN_OBJECTS, "pack", result)
            if above:
                repeat(_Count.RELAYED_OBJECTS, "relay", *above, result)
                repeat(_Count.KEPT_OBJECTS, "keep", *above)
            call("end_tile")
            repeat(_Count.LAST_OBJECTS, "emit", result)

    return run_job
