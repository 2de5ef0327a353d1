"""A program loaded into the engine, which is the C++ in engine/ and is compiled on first use."""

import ctypes
import os
import weakref
from array import array
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from npu_ops.hardware.errors import BuildError, HardwareRuleError
from npu_ops.runtime.pages import PAGE_BYTES
from npu_ops.simulator.compiler import FOLDER, LIBRARY_SUFFIX, Compiler, host_compiler, sources_key
from npu_ops.simulator.image import Image
from npu_ops.toolchain.cache import cached


class HostBuffer(NamedTuple):
    address: int
    words: int
    first_word: int = 0  # of its device buffer
    page_bytes: int = PAGE_BYTES


class _Status(IntEnum):
    FINISHED = 0
    UNFINISHED = 1
    FAULTED = 2
    OUT_OF_MEMORY = 3


class Context:
    """A loaded program, which keeps its state from run to run. A run that raises spoils it."""

    def __init__(self, name: str, image: Image) -> None:
        self._name = name
        self.layout = image.layout
        self._engine = _engine(host_compiler())
        libraries = {path: _open(path) for path in {path for path, _ in image.bodies}}
        bodies = [
            ctypes.cast(libraries[path][body], ctypes.c_void_p) for path, body in image.bodies
        ]
        listed = (ctypes.c_void_p * len(bodies))(*bodies)
        self._handle = self._engine.npu_sim_load(image.netlist, listed)
        if not self._handle:
            raise MemoryError(f"{name}: no memory for the simulated tiles")
        # At exit another thread may still be running it.
        weakref.finalize(self, self._engine.npu_sim_unload, self._handle).atexit = False

    def run(self, steps: bytes, buffers: Sequence[HostBuffer], rates: bytes | None = None) -> None:
        """With packed `Rates`, the run is timed too, for `stopwatch_report`."""
        listed = array("q", [len(buffers)])
        for buffer in buffers:
            listed.extend(buffer)
        self._engine.npu_sim_submit(self._handle, steps, listed.tobytes(), _seed(), rates)
        # The engine returns many times a second, which is when Python handles Ctrl-C.
        while (status := self._engine.npu_sim_advance(self._handle)) == _Status.UNFINISHED:
            pass
        if status == _Status.OUT_OF_MEMORY:
            raise MemoryError(f"{self._name}: no memory for the simulated run")
        if status == _Status.FAULTED:
            fault = self._engine.npu_sim_fault(self._handle).decode(errors="replace")
            raise HardwareRuleError(f"{self._name}: {fault}")

    def stopwatch_report(self) -> list[float]:
        count = ctypes.c_int64()
        numbers = self._engine.npu_sim_timing(self._handle, ctypes.byref(count))
        return list(numbers[: count.value])


def _seed() -> int:
    text = os.environ.get("NPU_OPS_SIM_SEED") or "0"
    if not text.isdecimal():
        raise ValueError(f"NPU_OPS_SIM_SEED must be a whole number, not {text!r}")
    return int(text)


@cache
def _engine(compiler: Compiler) -> ctypes.CDLL:
    name = f"engine{LIBRARY_SUFFIX}"

    def build(folder: Path) -> None:
        compiler.library("the simulator", [FOLDER / "engine" / "engine.cc"], folder / name)

    key = [compiler.key, sources_key("engine/*", "include/npu_sim/*")]
    engine = _open(cached("sim-engine", key, build).folder / name)
    pointer, table = ctypes.c_void_p, ctypes.c_char_p
    engine.npu_sim_load.argtypes = [table, pointer]
    engine.npu_sim_load.restype = pointer
    engine.npu_sim_unload.argtypes = [pointer]
    engine.npu_sim_submit.argtypes = [pointer, table, table, ctypes.c_uint64, table]
    engine.npu_sim_timing.argtypes = [pointer, pointer]
    engine.npu_sim_timing.restype = ctypes.POINTER(ctypes.c_double)
    engine.npu_sim_advance.argtypes = [pointer]
    engine.npu_sim_fault.argtypes = [pointer]
    engine.npu_sim_fault.restype = ctypes.c_char_p
    return engine


def _open(library: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise BuildError(f"the simulator cannot load what it compiled: {error}") from error
