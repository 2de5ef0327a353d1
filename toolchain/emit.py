"""From an array program, and perhaps a schedule, to MLIR."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npu_ops.hardware.chips import HOST_BUFFERS, SHIM_ROW
from npu_ops.hardware.errors import HardwareRuleError, naming_program
from npu_ops.hardware.schedule import Port, Schedule, Transfer, Wait
from npu_ops.toolchain.iron import BUILT_IN, Iron, ObjectFifoHandle, Tile, Worker
from npu_ops.toolchain.iron.arrays import spell
from npu_ops.toolchain.iron.graph import Graph
from npu_ops.toolchain.iron.sequence import Runtime
from npu_ops.toolchain.program import ArrayProgram

_NO_RUN = Schedule.of((), np.zeros(0, np.uint32), scratch_words=0, cores=0)


def emit_mlir(
    program: ArrayProgram, schedule: Schedule | None = None, iron: Iron = BUILT_IN
) -> str:
    """The generic form. With no schedule, the runtime sequence is empty.

    Whichever front end prints it, the design has first passed the built-in one's checks.
    """
    if iron is not BUILT_IN:
        trace(program)
    with naming_program(program.name):
        return iron.print_module(program.chip, *_wired(program, schedule or _NO_RUN, iron))


def trace(program: ArrayProgram) -> Graph:
    """The program's tiles and FIFOs, checked. This is quick, as it emits nothing."""
    with naming_program(program.name):
        return Graph(program.chip, *_wired(program, _NO_RUN, BUILT_IN))


def _wired(
    program: ArrayProgram, schedule: Schedule, iron: Iron
) -> tuple[Runtime, Sequence[Worker]]:
    workers, ports = program.design(iron)
    if iron is BUILT_IN:
        _check_ports(ports)
    return _replay(schedule, ports, iron), workers


def _check_ports(ports: Mapping[Port, ObjectFifoHandle]) -> None:
    """The instruction stream is encoded from the ports alone, so they must tell the truth."""
    for port, handle in ports.items():
        claimed = port.fifo, Tile(port.column, SHIM_ROW), port.channel, port.fills
        if claimed != (handle.fifo.name, handle.shim, handle.channel, handle.produces):
            side = "producer" if handle.produces else "consumer"
            raise HardwareRuleError(
                f"{port} is given the {side} of {handle.fifo}, "
                f"with tile={handle.shim!r} and channel={handle.channel}"
            )


def _replay(schedule: Schedule, ports: Mapping[Port, ObjectFifoHandle], iron: Iron) -> Runtime:
    """A runtime sequence in which each wait finishes one task group."""
    buffer_count = max(schedule.extents) + 1
    if buffer_count > HOST_BUFFERS:
        # aiecc gives every xclbin at least this many, so any schedule fits any program's.
        raise HardwareRuleError(f"a schedule has {buffer_count} host buffers, past {HOST_BUFFERS}")
    lengths = [max(schedule.extents.get(buffer, 0), 1) for buffer in range(buffer_count)]

    def sequence(_: Sequence[ObjectFifoHandle], *buffers: Any) -> None:
        groups = {}
        for wait in (step for step in schedule.steps if isinstance(step, Wait)):
            groups.update(dict.fromkeys(wait.finished, iron.TaskGroup()))
        task = 0
        for step in schedule.steps:
            if not isinstance(step, Transfer):
                groups[step.task].finish()
                continue
            if step.port not in ports:
                raise HardwareRuleError(f"a schedule uses {step.port}, which the program lacks")
            if task not in groups:
                raise HardwareRuleError(
                    f"a schedule ends with a task on {step.port.fifo} unfinished"
                )
            start = ports[step.port].fill if step.port.fills else ports[step.port].drain
            offset, sizes, strides = step.pattern
            shape = (lengths[step.buffer],)
            tap = iron.TensorAccessPattern(shape, offset, list(sizes), list(strides))
            start(buffers[step.buffer], tap, bool(schedule.tokens[task]), group=groups[task])
            task += 1

    buffer_types = [spell((words,), np.int32) for words in lengths]
    return iron.Runtime(sequence, [list(ports.values()), *buffer_types])
