"""Writes a call as files that a host with no Python can run. docs/export.md has the format."""

import json
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npu_ops.cli.calls import Call
from npu_ops.cli.recording import record
from npu_ops.devices import get_device
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import Array
from npu_ops.hardware.schedule import Schedule
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.operators.operands import asarray
from npu_ops.runtime.buffers import Block, Memory, Region
from npu_ops.runtime.instructions import KERNEL_NAME, RUN_INSTRUCTIONS, encode
from npu_ops.runtime.recording import Recorded, noted_copies
from npu_ops.runtime.xrt.ranges import Traffic
from npu_ops.toolchain.artifacts import artifacts_for
from npu_ops.toolchain.program import ArrayProgram

FORMAT_VERSION = 1
MANIFEST = "call.json"

Json = dict[str, Any]


def write_export(call: Call, chip: Chip, folder: Path) -> Json:
    """Fill an empty folder, and return what its manifest says."""
    return _Export(call, chip, folder).write()


class _Export:
    _memory: Memory

    def __init__(self, call: Call, chip: Chip, folder: Path) -> None:
        self._call, self._chip, self._folder = call, chip, folder
        self._inputs: list[tuple[str, Array]] = []
        self._results: tuple[Array, ...] = ()
        self._blocks: list[Block] = []

    def write(self) -> Json:
        recorded = record(replace(self._call, function=self._watched), self._chip)
        if not recorded:
            raise ValueError("export: this call leaves nothing for the array to do")
        operands = (operand for _, arrays in recorded for operand in arrays)
        self._blocks = list(dict.fromkeys(self._region(operand).block for operand in operands))
        inputs = [place for item in self._inputs if (place := self._place(*item))]
        names = ("result", "indices")
        outputs = [self._place(*item) for item in zip(names, self._results, strict=False)]
        if not all(outputs):
            raise ValueError("export: the host finishes this result, so no files can stand for it")
        manifest = {
            "format": FORMAT_VERSION,
            "operator": self._call.function.__name__,
            "target": self._chip.name,
            "kernel": KERNEL_NAME,
            "opcode": RUN_INSTRUCTIONS,
            "buffers": list(self._buffers(recorded, {place["buffer"] for place in inputs})),
            "inputs": inputs,
            "outputs": outputs,
            "runs": list(self._runs(recorded)),
        }
        (self._folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
        return manifest

    def _watched(self, **arguments: Any) -> None:
        """Make the call, and note each place that holds an input, plain copies included."""
        self._memory = get_device().memory
        given = {
            name: asarray(arguments[name]) for name, text in self._call.tensors.items() if text
        }
        with noted_copies() as copies:
            result = self._call.function(**arguments | given)
        self._results = result if isinstance(result, tuple) else (result,)
        for name, tensor in given.items():
            self._inputs.append((name, tensor))
            for source, target in copies:
                if _is_all_of(source, tensor):
                    view = target.reshape(tensor.shape)
                    if np.may_share_memory(view, target):
                        self._inputs.append((name, view))

    def _region(self, array: Array) -> Region:
        region = self._memory.locate(array)
        assert region, "the recorder has checked its operands"
        return region

    def _place(self, name: str, array: Array) -> Json | None:
        region = self._memory.locate(array)
        if region is None or region.block not in self._blocks:
            return None
        return {
            "name": name,
            "buffer": self._blocks.index(region.block),
            "offset_bytes": array.ctypes.data - region.block.address,
            "dtype": array.dtype.name,
            "shape": array.shape,
            "strides_bytes": array.strides,
        }

    def _buffers(self, recorded: Iterable[Recorded], with_inputs: set[int]) -> Iterator[Json]:
        """A buffer that the host prepared, such as sorted indices, is saved as it stands."""
        prepared: set[Block] = set()
        written: set[Block] = set()
        for plan, operands in recorded:
            reads, writes = Traffic.of(plan.schedules)
            prepared |= {self._region(operands[index]).block for index in reads} - written
            written |= {self._region(operands[index]).block for index in writes}
        for index, block in enumerate(self._blocks):
            contents = None
            if block in prepared and index not in with_inputs:
                contents = self._save(f"buffer{index}.bin", np.asarray(block).data)
            yield {"bytes": max(1, block.whole().words) * WORD_BYTES, "contents": contents}

    def _runs(self, recorded: Iterable[Recorded]) -> Iterator[Json]:
        number = 0
        for plan, operands in recorded:
            program_files = self._program(plan.program)
            arguments = [
                {"buffer": self._blocks.index(block), "offset_bytes": first_word * WORD_BYTES}
                for block, first_word, *_ in map(self._region, operands)
            ]
            for schedule in plan.schedules:
                yield program_files | self._schedule(number, schedule) | {"operands": arguments}
                number += 1

    def _program(self, program: ArrayProgram) -> Json:
        artifacts = artifacts_for(program)
        files = {"xclbin": f"{program.name}.xclbin", "pdi": f"{program.name}.pdi"}
        shutil.copyfile(artifacts.xclbin, self._folder / files["xclbin"])
        shutil.copyfile(artifacts.pdi, self._folder / files["pdi"])
        return files

    def _schedule(self, number: int, schedule: Schedule) -> Json:
        parameters = schedule.parameters.astype("<u4").tobytes()
        return {
            "instructions": self._save(f"run{number}.insts.bin", encode(schedule, self._chip)),
            "parameters": self._save(f"run{number}.parameters.bin", parameters),
            "control_bytes": max(1, schedule.control_words) * WORD_BYTES,
        }

    def _save(self, name: str, contents: bytes | memoryview) -> str:
        (self._folder / name).write_bytes(contents)
        return name


def _is_all_of(view: Array, tensor: Array) -> bool:
    """Whether the view has the tensor's elements in their order, whatever its shape."""
    same_bytes = (view.ctypes.data, view.nbytes) == (tensor.ctypes.data, tensor.nbytes)
    return same_bytes and view.dtype == tensor.dtype and view.flags.c_contiguous
