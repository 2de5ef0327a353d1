"""Writes a call as files that a host with no Python can run. docs/export.md has the format."""

import itertools
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from npu_ops.cli.calls import Call
from npu_ops.cli.placement import Place, Placement
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.runtime.instructions import KERNEL_NAME, RUN_INSTRUCTIONS, encode
from npu_ops.toolchain.artifacts import artifacts_for
from npu_ops.toolchain.program import ArrayProgram

FORMAT_VERSION = 1
MANIFEST = "call.json"

Json = dict[str, Any]


def write_export(call: Call, chip: Chip, folder: Path) -> Json:
    """Fill an empty folder, and return what its manifest says."""
    placement = Placement(call, chip)
    if not placement.recorded:
        raise ValueError("export: this call leaves nothing for the array to do")
    if not all(placement.outputs):
        raise ValueError("export: the host finishes this result, so no files can stand for it")
    inputs = placement.free_inputs()
    manifest = {
        "format": FORMAT_VERSION,
        "operator": call.function.__name__,
        "target": chip.name,
        "kernel": KERNEL_NAME,
        "opcode": RUN_INSTRUCTIONS,
        "buffers": list(_buffers(placement, inputs, folder)),
        "inputs": [place._asdict() for place in inputs],
        "outputs": [place._asdict() for place in placement.outputs if place],
        "runs": list(_runs(placement, chip, folder)),
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    return manifest


def _buffers(placement: Placement, inputs: Collection[Place], folder: Path) -> Iterator[Json]:
    prepared = placement.prepared(inputs)
    for index, block in enumerate(placement.blocks):
        saved = _save(folder, f"buffer{index}.bin", prepared[index]) if index in prepared else None
        yield {"bytes": max(1, block.whole().words) * WORD_BYTES, "contents": saved}


def _runs(placement: Placement, chip: Chip, folder: Path) -> Iterator[Json]:
    numbers = itertools.count()
    for plan, operands in placement.recorded:
        program_files = _program(plan.program, folder)
        arguments = [
            {"buffer": buffer, "offset_bytes": first_word * WORD_BYTES}
            for buffer, first_word in map(placement.start_of, operands)
        ]
        for schedule in plan.schedules:
            files = _schedule(schedule, chip, folder, f"run{next(numbers)}")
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
