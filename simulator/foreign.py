"""Runs a design that is not ours: generic MLIR with its own runtime sequence, and C++ kernels."""

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import words_for
from npu_ops.runtime.buffers import HostMemory
from npu_ops.simulator.compiler import host_compiler
from npu_ops.simulator.context import Context, HostBuffer
from npu_ops.simulator.cost.timed_cores import compile_timed
from npu_ops.simulator.design import read_design
from npu_ops.simulator.image import (
    Build,
    Image,
    link_cores,
    read_image,
    required_clang,
    write_design,
)
from npu_ops.simulator.lowering import lower
from npu_ops.simulator.sequence import RuntimeSequence
from npu_ops.simulator.timing.playback import RunTiming, rates_of, read_timing


class Kernels(NamedTuple):
    sources: Sequence[Path] = ()
    defines: Mapping[str, str] = {}
    include_folders: Sequence[Path] = ()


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

    def run(self, inputs: Sequence[Array], kernels: Kernels, runs: int = 1) -> list[Array]:
        """The outputs of the last run. The cores keep their state from one run to the next."""
        arrays = self._arguments(inputs)
        context = self._load(kernels, Build.PLAIN)
        for run in range(runs):
            arrays = self._arguments(inputs) if run else arrays
            self._run(context, arrays)
        return [arrays[number] for number in self.outputs]

    def time(self, inputs: Sequence[Array] | None, kernels: Kernels) -> RunTiming:
        """Model one run. With no inputs it runs on zeros, and skips its matrix products."""
        if inputs is None:
            arrays = self._empty_arguments()
            for array in arrays:
                array.fill(0)
        else:
            arrays = self._arguments(inputs)
        kind = Build.TIMED_WITHOUT_PRODUCTS if inputs is None else Build.TIMED
        context = self._load(kernels, kind)
        self._run(context, arrays, rates_of(self.chip).packed())
        return read_timing(self.chip, context.layout, context.stopwatch_report())

    def _run(self, context: Context, arrays: Sequence[Array], rates: bytes | None = None) -> None:
        # The design's own host code would make XRT's ordinary buffers, which have small pages.
        buffers = [HostBuffer(array.ctypes.data, words_for(array.nbytes)) for array in arrays]
        context.run(self._sequence.steps.packed(), buffers, rates)

    def _empty_arguments(self) -> list[Array]:
        memory = HostMemory()
        return [memory.empty(each.shape, each.dtype) for each in self._sequence.arguments]

    def _arguments(self, inputs: Sequence[Array]) -> list[Array]:
        if len(inputs) != len(self.inputs):
            raise ValueError(
                f"{self.name}: the design reads {len(self.inputs)} array(s), not {len(inputs)}"
            )
        arrays = self._empty_arguments()
        for number, given in zip(self.inputs, inputs, strict=True):
            wanted = arrays[number]
            if given.size != wanted.size or not _holds_the_same(given, wanted):
                raise ValueError(
                    f"{self.name}: argument {number} takes {wanted.size} of {wanted.dtype}, "
                    f"and its array has {given.size} of {given.dtype}"
                )
            np.copyto(wanted.reshape(given.shape), given, casting="unsafe")
        return arrays

    def _load(self, kernels: Kernels, kind: Build) -> Context:
        # Windows will not delete a library that is loaded.
        with tempfile.TemporaryDirectory(prefix="npu-ops-", ignore_cleanup_errors=True) as folder:
            return Context(self.name, self._build(Path(folder), kernels, kind))

    def _compile(self, folder: Path, kernels: Kernels, kind: Build) -> list[Path]:
        sources = [source.resolve() for source in kernels.sources]
        macros = {"NDEBUG": "1", **kernels.defines}  # as IRON compiles them
        compile_one: Callable[..., object] = host_compiler().kernels
        if kind is not Build.PLAIN and sources:
            skips = kind is Build.TIMED_WITHOUT_PRODUCTS
            compile_one = partial(compile_timed, required_clang(), skip_products=skips)
            # A library holds one timed object at most.
            unit = folder / "kernels.cc"
            unit.write_text("".join(f'#include "{each}"\n' for each in sources), encoding="utf-8")
            sources = [unit]
        objects = [folder / f"kernel{index}.o" for index in range(len(sources))]
        for source, output in zip(sources, objects, strict=True):
            compile_one(self.name, source, self.chip, macros, output, kernels.include_folders)
        return objects

    def _build(self, folder: Path, kernels: Kernels, kind: Build) -> Image:
        compiler, objects = host_compiler(), self._compile(folder, kernels, kind)
        write_design(self._lowered, folder)
        link_cores(self.name, compiler, objects, folder)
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
