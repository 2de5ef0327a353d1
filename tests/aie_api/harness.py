"""Compiles expressions over the model of aie_api into functions that take NumPy arrays."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

ROOT = Path(__file__).parents[2]
ARCH = {"npu1": 20, "npu2": 21}
FLAGS = ["-std=c++20", "-fno-strict-aliasing", "-ffp-contract=off", "-Wno-psabi"]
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

# Stands in for the engine: a fault ends the call, and leaves its message for the test.
PRELUDE = r"""
#include <aie_api/aie.hpp>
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
extern "C" void guard(uintptr_t begin, size_t bytes, const uint32_t *room) {
    npu_sim::core.arena_begin = begin;
    npu_sim::core.arena_bytes = bytes;
    npu_sim::core.room_bytes = room;
}
using Function = void(void *, void *, void *, void *, int);
extern "C" const char *call(Function *f, void **arrays, int n, int rounding, int saturation) {
    npu_sim::core.rounding = rounding;
    npu_sim::core.saturation = saturation;
    if (setjmp(stop))
        return message;
    f(arrays[0], arrays[1], arrays[2], arrays[3], n);
    return nullptr;
}
using namespace aie;
"""


class CoreFaultError(Exception):
    pass


def compiler_command(compiler, chip, *flags):
    include = ROOT / "simulator" / "include"
    return [compiler, *FLAGS, f"-D__AIE_ARCH__={ARCH[chip]}", f"-I{include}", *flags]


def aligned(values):
    """A copy on a 64-byte boundary."""
    store = np.zeros(values.nbytes + 64, np.uint8)
    start = -store.ctypes.data % 64
    copy = store[start : start + values.nbytes].view(values.dtype)
    copy[:] = values.ravel()
    return copy


class Functions:
    """Each body sees the pointers `out`, `x`, `y` and `z`, and the int `n`."""

    def __init__(self, bodies, compiler, chip, folder, flags):
        source = PRELUDE + "".join(
            f'extern "C" void {name}(void *out, void *x, void *y, void *z, int n) {{ {body} }}\n'
            for name, body in bodies.items()
        )
        library = folder / "functions.so"
        command = compiler_command(compiler, chip, *flags, "-shared", "-fPIC", "-xc++", "-")
        subprocess.run([*command, "-o", library], input=source, text=True, check=True)
        self.library = ctypes.CDLL(str(library))
        self.library.call.restype = ctypes.c_char_p

    def call(self, name, arrays, n=0, rounding=0, saturation=0):
        pointers = (ctypes.c_void_p * 4)(*(array.ctypes.data for array in arrays))
        if fault := self.library.call(self.library[name], pointers, n, rounding, saturation):
            raise CoreFaultError(fault.decode())
