"""Finds out which buffers a call uses, and where in them its tensors lie."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from npu_ops.cli.calls import Call
from npu_ops.cli.recording import record
from npu_ops.devices import get_device
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import U8, Array
from npu_ops.operators.operands import asarray
from npu_ops.runtime.buffers import Memory, Region
from npu_ops.runtime.profiling import profile
from npu_ops.runtime.recording import noted_copies
from npu_ops.runtime.xrt.ranges import Traffic


class Place(NamedTuple):
    name: str
    buffer: int
    offset_bytes: int
    dtype: str
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]


class Placement:
    """It records the call, with every bit of the input named `flipped` inverted."""

    _memory: Memory
    _results: tuple[Array, ...]

    def __init__(self, call: Call, chip: Chip, flipped: str | None = None) -> None:
        self._call, self._chip, self._flipped = call, chip, flipped
        self._holders: list[tuple[str, Array]] = []
        with profile(timed=False) as self._counts:
            self.recorded = record(replace(call, function=self._watched), chip)
        operands = (operand for _, arrays in self.recorded for operand in arrays)
        self.blocks = list(dict.fromkeys(self._region(operand).block for operand in operands))
        self.inputs = [place for holder in self._holders if (place := self._place(*holder))]
        named = zip(("result", "indices"), self._results, strict=False)
        self.outputs = [self._place(name, result) for name, result in named]

    def start_of(self, operand: Array) -> tuple[int, int]:
        """Its buffer, and its first word there."""
        region = self._region(operand)
        return self.blocks.index(region.block), region.first_word

    def free_inputs(self) -> list[Place]:
        """Those that may take any values, as nothing that the host prepares depends on them."""
        if not self._counts.host_bytes:
            return self.inputs
        ours = self.prepared(self.inputs)
        others = {
            place.name: Placement(self._call, self._chip, place.name) for place in self.inputs
        }
        free = [name for name, other in others.items() if other.prepared(other.inputs) == ours]
        return [place for place in self.inputs if place.name in free]

    def prepared(self, inputs: Collection[Place]) -> dict[int, bytes]:
        """What the array reads that is neither one of these inputs nor its own earlier output."""
        filled = {place.buffer for place in inputs}
        prepared: set[int] = set()
        for plan, operands in self.recorded:
            buffers = [self.start_of(operand)[0] for operand in operands]
            reads, writes = Traffic.of(plan.schedules)
            prepared |= {buffers[index] for index in reads} - filled
            filled |= {buffers[index] for index in writes}
        return {index: np.asarray(self.blocks[index]).tobytes() for index in prepared}

    def _watched(self, **arguments: Any) -> None:
        """Make the call, and note each array that holds an input, plain copies included."""
        self._memory = get_device().memory
        given = {
            name: asarray(arguments[name]) for name, text in self._call.tensors.items() if text
        }
        if self._flipped:
            given[self._flipped].reshape(-1).view(U8)[...] ^= 0xFF
        with noted_copies() as copies:
            result = self._call.function(**arguments | given)
        self._results = result if isinstance(result, tuple) else (result,)
        for name, tensor in given.items():
            self._holders.append((name, tensor))
            for source, target in copies:
                if _is_all_of(source, tensor):
                    view = target.reshape(tensor.shape)
                    if np.may_share_memory(view, target):
                        self._holders.append((name, view))

    def _region(self, operand: Array) -> Region:
        region = self._memory.locate(operand)
        assert region, "the recorder has checked its operands"
        return region

    def _place(self, name: str, array: Array) -> Place | None:
        region = self._memory.locate(array)
        if region is None or region.block not in self.blocks:
            return None
        buffer, offset = self.blocks.index(region.block), array.ctypes.data - region.block.address
        return Place(name, buffer, offset, array.dtype.name, array.shape, array.strides)


def _is_all_of(view: Array, tensor: Array) -> bool:
    """Whether the view has the tensor's elements in their order, whatever its shape."""
    same_bytes = (view.ctypes.data, view.nbytes) == (tensor.ctypes.data, tensor.nbytes)
    return same_bytes and view.dtype == tensor.dtype and view.flags.c_contiguous
