"""Compiles expressions over the model of aie_api into functions that take NumPy arrays."""

import ctypes
from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

from npu_ops.hardware.chips import CHIPS
from npu_ops.simulator.compiler import LIBRARY_SUFFIX, host_compiler
from npu_ops.simulator.cost.timed_cores import compile_timed, find_clang

DTYPES = {
    "int8": np.int8,
    "uint8": np.uint8,
    "int16": np.int16,
    "uint16": np.uint16,
    "int32": np.int32,
    "uint32": np.uint32,
    "bfloat16": bfloat16,
    "float": np.float32,
}

EXPORT = '#define EXPORT extern "C" [[gnu::visibility("default")]]'
KERNEL_PRELUDE = '#include <aie_api/aie.hpp>\n#include "common/loops.h"\nusing namespace aie;'

# Stands in for the engine: a fault ends the call, and leaves its message for the test.
ENGINE = r"""
#include <npu_sim/hooks.h>
#include <setjmp.h>
#include <stdio.h>
static jmp_buf stop;
static char message[200];
void npu_sim::fault(const char *rule) {
    snprintf(message, sizeof message, "%s", rule);
    longjmp(stop, 1);
}
void npu_sim::refuse_access(const void *, size_t bytes, size_t alignment, Access) {
    snprintf(message, sizeof message, "refused %zu bytes aligned to %zu", bytes, alignment);
    longjmp(stop, 1);
}
EXPORT void guard(uintptr_t begin, size_t bytes, const uint32_t *room) {
    npu_sim::core.memory_begin = begin;
    npu_sim::core.memory_bytes = bytes;
    npu_sim::core.room_bytes = room;
}
using Function = void(void *, void *, void *, void *, int);
EXPORT const char *call(Function *f, void **arrays, int n, int rounding, int saturation) {
    npu_sim::core.rounding = rounding;
    npu_sim::core.saturation = saturation;
    if (setjmp(stop))
        return message;
    f(arrays[0], arrays[1], arrays[2], arrays[3], n);
    return nullptr;
}
EXPORT unsigned take_cycles() {
    const unsigned cycles = npu_sim::core.cycles;
    npu_sim::core.cycles = 0;
    return cycles;
}
"""


class CoreFaultError(Exception):
    pass


def timed_compiler():
    clang = find_clang()
    if clang is None:
        pytest.skip("modelling time needs Clang 19 or later")
    return partial(compile_timed, clang)


def aligned(values):
    """A copy on a 64-byte boundary."""
    store = np.zeros(values.nbytes + 64, np.uint8)
    start = -store.ctypes.data % 64
    copy = store[start : start + values.nbytes].view(values.dtype)
    copy[:] = values.ravel()
    return copy


class Functions:
    """Each body sees the pointers `out`, `x`, `y` and `z`, and the int `n`."""

    def __init__(self, bodies, chip, folder, compile_kernels, parameter="void *"):
        """`compile_kernels` is like `Compiler.kernels`, and `costs` is what it returns."""
        parameters = ", ".join(f"{parameter} {name}" for name in ("out", "x", "y", "z"))
        kernels = (
            f"EXPORT void {name}({parameters}, int n) {{ {bodies[name]} }}" for name in bodies
        )
        source, engine, objects = (
            folder / name for name in ("kernels.cc", "engine.cc", "kernels.o")
        )
        source.write_text("\n".join([EXPORT, KERNEL_PRELUDE, *kernels]))
        engine.write_text(EXPORT + ENGINE)
        self.costs = compile_kernels("test kernels", source, CHIPS[chip], {}, objects)
        self.path = folder / f"functions{LIBRARY_SUFFIX}"
        host_compiler().library("test kernels", [engine, objects], self.path)
        self.library = ctypes.CDLL(str(self.path))
        self.library.call.restype = ctypes.c_char_p

    def call(self, name, arrays, n=0, rounding=0, saturation=0):
        pointers = (ctypes.c_void_p * 4)(*(array.ctypes.data for array in arrays))
        if fault := self.library.call(self.library[name], pointers, n, rounding, saturation):
            raise CoreFaultError(fault.decode())
