"""Runs a design that is not ours: generic MLIR with its own runtime sequence, and C++ kernels."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import words_for
from npu_ops.runtime.buffers import HostMemory
from npu_ops.simulator.compiler import host_compiler
from npu_ops.simulator.design import read_design
from npu_ops.simulator.engine import Context
from npu_ops.simulator.image import Image, read_image, write_image
from npu_ops.simulator.lowering import lower
from npu_ops.simulator.sequence import RuntimeSequence


class ForeignDesign:
    """`inputs` and `outputs` number the sequence's arguments that it reads and that it writes."""

    def __init__(self, name: str, mlir: str) -> None:
        self.name = name
        design = read_design(mlir)
        self.chip = design.chip
        self.cores = len(design.cores)
        self._lowered = lower(design)
        self._sequence = RuntimeSequence(design, self._lowered)
        self.inputs = sorted(self._sequence.inputs)
        self.outputs = sorted(self._sequence.outputs)

    def run(
        self,
        inputs: Sequence[Array],
        kernels: Sequence[Path] = (),
        defines: Mapping[str, str] | None = None,
        include_folders: Sequence[Path] = (),
        runs: int = 1,
    ) -> list[Array]:
        """The outputs of the last run. The cores keep their state from one run to the next."""
        if len(inputs) != len(self.inputs):
            raise ValueError(
                f"{self.name}: the design reads {len(self.inputs)} array(s), not {len(inputs)}"
            )
        arrays = self._arguments(inputs)
        # Windows will not delete a library that is loaded.
        with tempfile.TemporaryDirectory(prefix="npu-ops-", ignore_cleanup_errors=True) as folder:
            image = self._build(Path(folder), kernels, defines or {}, include_folders)
            context = Context(self.name, image)
        for run in range(runs):
            arrays = self._arguments(inputs) if run else arrays
            buffers = [(array.ctypes.data, words_for(array.nbytes)) for array in arrays]
            context.run(self._sequence.steps.packed(), buffers)
        return [arrays[number] for number in self.outputs]

    def _arguments(self, inputs: Sequence[Array]) -> list[Array]:
        memory = HostMemory()
        arrays = [memory.empty(each.shape, each.dtype) for each in self._sequence.arguments]
        for number, given in zip(self.inputs, inputs, strict=True):
            wanted = arrays[number]
            if given.size != wanted.size or not _holds_the_same(given, wanted):
                raise ValueError(
                    f"{self.name}: argument {number} takes {wanted.size} of {wanted.dtype}, "
                    f"and its array has {given.size} of {given.dtype}"
                )
            np.copyto(wanted.reshape(given.shape), given, casting="unsafe")
        return arrays

    def _build(
        self,
        folder: Path,
        kernels: Sequence[Path],
        defines: Mapping[str, str],
        include_folders: Sequence[Path],
    ) -> Image:
        compiler = host_compiler()
        objects = [folder / f"kernel{index}.o" for index in range(len(kernels))]
        for source, output in zip(kernels, objects, strict=True):
            macros = {"NDEBUG": "1", **defines}  # as IRON compiles them
            compiler.kernels(
                self.name, source.resolve(), self.chip, macros, output, include_folders
            )
        write_image(self.name, compiler, self._lowered, objects, folder)
        image = read_image(folder)
        # On the chip each core has its own static variables, so each gets its own library.
        own = [
            (Path(shutil.copy(library, library.with_stem(f"core{index}"))), symbol)
            for index, (library, symbol) in enumerate(image.bodies)
        ]
        return image._replace(bodies=own)


def _holds_the_same(given: Array, wanted: Array) -> bool:
    """MLIR's integers may have no sign."""
    if given.dtype.kind in "iu" and wanted.dtype.kind in "iu":
        return given.itemsize == wanted.itemsize
    return given.dtype.name == wanted.dtype.name
