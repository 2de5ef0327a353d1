"""An image: an array program, compiled for the engine."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.simulator.compiler import LIBRARY_SUFFIX, Compiler, host_compiler, sources_key
from npu_ops.simulator.netlist import pack
from npu_ops.toolchain.cache import Entry, cached
from npu_ops.toolchain.keys import cores_key, program_key
from npu_ops.toolchain.program import KERNEL_OBJECT, ArrayProgram

if TYPE_CHECKING:
    from npu_ops.simulator.lowering import Lowered

_log = logging.getLogger("npu_ops")
_LIBRARY = f"cores{LIBRARY_SUFFIX}"
_NETLIST = "netlist.bin"
_SYMBOLS = "bodies.json"


class Image(NamedTuple):
    netlist: bytes
    bodies: list[tuple[Path, str]]  # for each core, a library and a symbol in it


def read_image(folder: Path) -> Image:
    symbols = json.loads((folder / _SYMBOLS).read_bytes())
    return Image((folder / _NETLIST).read_bytes(), [(folder / _LIBRARY, each) for each in symbols])


def write_image(
    what: str, compiler: Compiler, lowered: "Lowered", objects: Sequence[Path], folder: Path
) -> None:
    source = folder / "bodies.cc"
    source.write_text(lowered.source, encoding="utf-8")
    compiler.library(what, [source, *objects], folder / _LIBRARY)
    (folder / _NETLIST).write_bytes(pack(lowered.netlist))
    (folder / _SYMBOLS).write_text(json.dumps(lowered.bodies))


def cached_image(program: ArrayProgram) -> Entry:
    compiler = host_compiler()

    def build(folder: Path) -> None:
        # These load xDSL, which a cached program does without.
        from npu_ops.simulator.design import read_design
        from npu_ops.simulator.lowering import lower
        from npu_ops.toolchain.emit import emit_mlir

        _log.warning("npu-ops: building %s for sim:%s, once", program.name, program.chip.name)
        mlir = emit_mlir(program)
        try:
            lowered = lower(read_design(mlir))
        except HardwareRuleError as error:
            raise HardwareRuleError(f"{program.name}: {error}") from None
        write_image(program.name, compiler, lowered, [_kernels(compiler, program)], folder)

    key = [program_key(program), compiler.key, sources_key("*.py", "include/**/*")]
    return cached(f"sim-{program.chip.name}-{program.name}", key, build)


def _kernels(compiler: Compiler, program: ArrayProgram) -> Path:
    """Cached apart, as they take longest and outlast a change to the design."""

    def build(folder: Path) -> None:
        output = folder / KERNEL_OBJECT
        compiler.kernels(program.name, program.source, program.chip, program.defines, output)

    key = [cores_key(program), compiler.key, sources_key("include/**/*")]
    return cached(f"sim-{program.chip.name}-kernels", key, build).folder / KERNEL_OBJECT
