"""Writes a call as files that a host with no Python can run. docs/export.md has the format."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from npu_ops.cli.calls import Call
from npu_ops.cli.placement import Placement
from npu_ops.cli.tracing import compile_call
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES, round_up
from npu_ops.pipeline.executable import Executable
from npu_ops.runtime.instructions import KERNEL_NAME, RUN_INSTRUCTIONS, encode
from npu_ops.toolchain.artifacts import artifacts_for
from npu_ops.toolchain.program import ArrayProgram

FORMAT_VERSION = 1
MANIFEST = "call.json"

Json = dict[str, Any]


def write_export(call: Call, chip: Chip, folder: Path) -> Json:
    """Fill an empty folder, and return what its manifest says."""
    compiled = compile_call(call, chip)
    placement = Placement(compiled)
    manifest = {
        "format": FORMAT_VERSION,
        "operator": call.function.__name__,
        "target": chip.name,
        "kernel": KERNEL_NAME,
        "opcode": RUN_INSTRUCTIONS,
        "buffers": list(_buffers(placement, folder)),
        "inputs": [place._asdict() for place in placement.inputs],
        "outputs": [place._asdict() for place in placement.outputs],
        "runs": list(_runs(compiled.executable, placement, folder)),
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    return manifest


def _buffers(placement: Placement, folder: Path) -> Iterator[Json]:
    for index, contents in enumerate(placement.contents):
        saved = None if contents is None else _save(folder, f"buffer{index}.bin", contents)
        yield {"bytes": round_up(placement.byte_counts[index] or 1, WORD_BYTES), "contents": saved}


def _runs(executable: Executable, placement: Placement, folder: Path) -> Iterator[Json]:
    numbers = itertools.count()
    for stage, plan in zip(executable.stages, executable.plans, strict=True):
        program_files = _program(plan.program, folder)
        arguments = [{"buffer": placement.arenas.index(a), "offset_bytes": 0} for a in stage.arenas]
        for schedule in plan.schedules:
            files = _schedule(schedule, plan.program.chip, folder, f"run{next(numbers)}")
            yield program_files | files | {"operands": arguments}


def _program(program: ArrayProgram, folder: Path) -> Json:
    artifacts = artifacts_for(program)
    return {
        "xclbin": _save(folder, f"{program.name}.xclbin", artifacts.xclbin.read_bytes()),
        "pdi": _save(folder, f"{program.name}.pdi", artifacts.pdi.read_bytes()),
    }


def _schedule(schedule: Schedule, chip: Chip, folder: Path, stem: str) -> Json:
    parameters = schedule.parameters.astype("<u4").tobytes()
    return {
        "instructions": _save(folder, f"{stem}.insts.bin", encode(schedule, chip)),
        "parameters": _save(folder, f"{stem}.parameters.bin", parameters),
        "control_bytes": max(1, schedule.control_words) * WORD_BYTES,
    }


def _save(folder: Path, name: str, contents: bytes) -> str:
    (folder / name).write_bytes(contents)
    return name
