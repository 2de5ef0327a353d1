"""An image: an array program, compiled for the engine."""

import json
import logging
import shutil
from collections.abc import Sequence
from enum import Enum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from npu_ops.hardware.errors import BuildError, naming_program
from npu_ops.simulator.compiler import LIBRARY_SUFFIX, Compiler, host_compiler, sources_key
from npu_ops.simulator.netlist import pack
from npu_ops.simulator.timing.playback import Layout, layout_of
from npu_ops.toolchain.cache import Entry, cached
from npu_ops.toolchain.keys import cores_key, program_key
from npu_ops.toolchain.program import KERNEL_OBJECT, ArrayProgram

if TYPE_CHECKING:
    from npu_ops.simulator.lowering import Lowered

_log = logging.getLogger("npu_ops")
_LIBRARY = f"cores{LIBRARY_SUFFIX}"
_SOURCE = "bodies.cc"
_NETLIST = "netlist.bin"
_SYMBOLS = "bodies.json"
_LAYOUT = "layout.json"

NO_CLANG = "modelling time needs Clang 19 or later; install it, or name it in NPU_OPS_CLANG"


class Build(Enum):
    """Each value starts the name of the build's entry in the cache."""

    PLAIN = "sim"
    TIMED = "sim-timed"
    TIMED_WITHOUT_PRODUCTS = "sim-probe"


class Image(NamedTuple):
    netlist: bytes
    bodies: list[tuple[Path, str]]  # for each core, a library and a symbol in it
    layout: Layout


@cache
def clang() -> Compiler | None:
    """The compiler of timed builds. A plain call never loads their code."""
    from npu_ops.simulator.cost.timed_cores import find_clang

    return find_clang()


def required_clang() -> Compiler:
    if found := clang():
        return found
    raise BuildError(NO_CLANG)


def read_image(folder: Path) -> Image:
    symbols = json.loads((folder / _SYMBOLS).read_bytes())
    return Image(
        (folder / _NETLIST).read_bytes(),
        [(folder / _LIBRARY, each) for each in symbols],
        Layout(*json.loads((folder / _LAYOUT).read_bytes())),
    )


def write_design(lowered: "Lowered", folder: Path) -> None:
    (folder / _SOURCE).write_text(lowered.source, encoding="utf-8")
    (folder / _NETLIST).write_bytes(pack(lowered.netlist))
    (folder / _SYMBOLS).write_text(json.dumps(lowered.bodies))
    (folder / _LAYOUT).write_text(json.dumps(layout_of(lowered.netlist)))


def link_cores(what: str, compiler: Compiler, objects: Sequence[Path], folder: Path) -> None:
    """Makes an image of a folder that holds a written design."""
    compiler.library(what, [folder / _SOURCE, *objects], folder / _LIBRARY)


def cached_image(program: ArrayProgram, kind: Build = Build.PLAIN) -> Entry:
    compiler = host_compiler()
    pricer = None if kind is Build.PLAIN else required_clang()

    def build(folder: Path) -> None:
        what = f"{program.name}, timed," if pricer else program.name
        _log.warning("npu-ops: building %s for sim:%s, once", what, chip)
        design = _written_design(program)
        for name in (_SOURCE, _NETLIST, _SYMBOLS, _LAYOUT):
            shutil.copy(design / name, folder)
        if pricer:
            kernels = _timed_kernels(pricer, program, kind, folder)
        else:
            kernels = _kernels(compiler, program)
        link_cores(program.name, compiler, [kernels], folder)

    chip = program.chip.name
    key = [program_key(program), compiler.key, sources_key("*.py", "timing/*.py", "include/**/*")]
    if pricer:
        key += [pricer.key, sources_key("cost/*.py")]
    return cached(f"{kind.value}-{chip}-{program.name}", key, build)


def _written_design(program: ArrayProgram) -> Path:
    """Cached apart, as reading MLIR is slow, and it outlasts a change to the kernels."""
    from npu_ops.toolchain.emit import emit_mlir

    mlir = emit_mlir(program)

    def build(folder: Path) -> None:
        # These load xDSL, which a cached design does without.
        from npu_ops.simulator.design import read_design
        from npu_ops.simulator.lowering import lower

        with naming_program(program.name):
            write_design(lower(read_design(mlir)), folder)

    key = [mlir, sources_key("*.py", "timing/*.py", "../hardware/*.py")]
    return cached(f"sim-{program.chip.name}-design", key, build).folder


def _timed_kernels(pricer: Compiler, program: ArrayProgram, kind: Build, image: Path) -> Path:
    from npu_ops.simulator.cost.breakdown import read_costs
    from npu_ops.simulator.cost.timed_cores import timed_kernels

    folder = timed_kernels(pricer, program, skip_products=kind is Build.TIMED_WITHOUT_PRODUCTS)
    read_costs(folder).write(image)
    return folder / KERNEL_OBJECT


def _kernels(compiler: Compiler, program: ArrayProgram) -> Path:
    """Cached apart, as they take longest and outlast a change to the design."""

    def build(folder: Path) -> None:
        output = folder / KERNEL_OBJECT
        compiler.kernels(program.name, program.source, program.chip, program.defines, output)

    key = [cores_key(program), compiler.key, sources_key("include/**/*")]
    return cached(f"sim-{program.chip.name}-kernels", key, build).folder / KERNEL_OBJECT
