"""Builds kernels that add their modelled cycles to `npu_sim::core.cycles` as they run."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.hardware.chips import Chip
from npu_ops.simulator.compiler import FOLDER, Compiler, host_compiler, sources_key
from npu_ops.simulator.cost import constants as costs
from npu_ops.simulator.cost.breakdown import CoreCosts
from npu_ops.simulator.cost.instrument import instrument
from npu_ops.simulator.cost.markers import declare_operations
from npu_ops.toolchain.cache import cached
from npu_ops.toolchain.keys import cores_key
from npu_ops.toolchain.program import KERNEL_OBJECT, ArrayProgram
from npu_ops.toolchain.tools import run_tool

# Earlier versions spell addresses in the IR differently.
LEAST_CLANG = 19
NEWEST_CLANG = 23

_AS_IR = ("-S", "-emit-llvm", "-fno-discard-value-names")
_FRONT_END = (
    *_AS_IR,
    *("-Xclang", "-disable-llvm-passes", "-gline-tables-only"),
    *("-fno-builtin", "-fno-exceptions", "-fno-jump-tables", "-DNDEBUG"),
    *("-include", str(FOLDER / "include" / "npu_sim" / "timed.h")),
)
_LIKE_PEANO = (
    *(*_AS_IR, "-O2", "-fno-vectorize", "-fno-slp-vectorize"),
    *("-mllvm", "-indvars-widen-indvars=false"),
    *("-mllvm", "-unroll-allow-partial"),
    *("-mllvm", "-unroll-runtime=false"),
    *("-mllvm", f"-unroll-threshold={costs.UNROLL_THRESHOLD}"),
    *("-mllvm", f"-unroll-partial-threshold={costs.UNROLL_THRESHOLD}"),
    *("-mllvm", f"-unroll-max-count={costs.MAX_PARTIAL_UNROLL}"),
    *("-mllvm", f"-unroll-full-max-count={costs.MAX_FULL_UNROLL}"),
)


def find_clang() -> Compiler | None:
    """NPU_OPS_CLANG, or the oldest Clang on the path that will do. Without one there is no time."""
    if named := os.environ.get("NPU_OPS_CLANG"):
        return host_compiler()._replace(command=(named,))
    names = (*(f"clang++-{major}" for major in range(LEAST_CLANG, NEWEST_CLANG + 1)), "clang++")
    found = next(filter(None, map(shutil.which, names)), None)
    if found and int(run_tool("Clang", [found, "-dumpversion"]).split(".")[0]) >= LEAST_CLANG:
        return host_compiler()._replace(command=(found,))
    return None


def compile_timed(
    clang: Compiler,
    what: str,
    source: Path,
    chip: Chip,
    defines: Mapping[str, str | int],
    output: Path,
    include_folders: Iterable[Path] = (CORES_FOLDER,),
    *,
    skip_products: bool = False,
) -> CoreCosts:
    """As `Compiler.kernels`. Any compiler can link the object, but only one such to a library.

    With `skip_products` the cycles are the same but the results are not: mmul leaves its sums as
    they are, and no access is checked.
    """
    if skip_products:
        defines = {**defines, "NPU_SIM_SKIP_PRODUCTS": 1}
    optimised = optimised_ir(clang, what, source, chip, defines, include_folders)
    timed, core_costs = instrument(optimised, chip, checks_accesses=not skip_products)
    with tempfile.TemporaryDirectory(prefix="npu-ops-") as folder:
        ir = Path(folder) / "kernels.ll"
        ir.write_text(timed, encoding="utf-8")
        run_tool(what, [*clang.command, *clang.flags, "-w", "-c", ir, "-o", output])
    return core_costs


def optimised_ir(
    clang: Compiler,
    what: str,
    source: Path,
    chip: Chip,
    defines: Mapping[str, str | int],
    include_folders: Iterable[Path] = (CORES_FOLDER,),
    options: tuple[str, ...] = (),
) -> str:
    """The kernels, as nearly as Clang can show what Peano would make of them."""
    with tempfile.TemporaryDirectory(prefix="npu-ops-") as folder:
        ir = Path(folder) / "kernels.ll"
        front_end = clang._replace(flags=clang.flags + _FRONT_END + options)
        front_end.kernels(what, source, chip, defines, ir, include_folders)
        ir.write_text(declare_operations(ir.read_text(encoding="utf-8")), encoding="utf-8")
        return run_tool(what, [*clang.command, *_LIKE_PEANO, ir, "-o", "-"])


def timed_kernels(clang: Compiler, program: ArrayProgram, *, skip_products: bool = False) -> Path:
    """A cached folder with the program's KERNEL_OBJECT, and its costs for `read_costs`."""

    def build(folder: Path) -> None:
        arguments = program.source, program.chip, program.defines, folder / KERNEL_OBJECT
        compile_timed(clang, program.name, *arguments, skip_products=skip_products).write(folder)

    key = [cores_key(program), clang.key, skip_products, sources_key("include/**/*", "cost/*.py")]
    return cached(f"sim-{program.chip.name}-timed-kernels", key, build).folder
