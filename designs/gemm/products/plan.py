"""From products and their tilings to plans."""

from collections.abc import Iterable
from functools import cache, partial

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.designs.gemm.design import gemm_design
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.designs.gemm.known_answers import known_answers
from npu_ops.designs.gemm.products.layout import OnRows, Tiling
from npu_ops.designs.gemm.scheduling.rounds import Round, schedules
from npu_ops.runtime.plan import Choice, Plan
from npu_ops.toolchain.program import ArrayProgram


@cache
def program_for(kernel: Kernel) -> ArrayProgram:
    return ArrayProgram(
        kernel.name,
        kernel.chip,
        design=partial(gemm_design, kernel),
        source=CORES_FOLDER / "gemm" / "gemm.cc",
        defines=kernel.defines,
        known_answers=partial(known_answers, kernel),
    )


def plan_of(kernel: Kernel, rounds: Iterable[Round], choice: Choice, description: str) -> Plan:
    """It claims none of the roofline's work, which one step of a call is given afterwards."""
    return Plan(program_for(kernel), schedules(kernel, rounds), choice, description, 0, 0)


def described(tiling: Tiling) -> str:
    rows = "x".join(str(size) for size in tiling[:3] if size > 1) or "1"
    streams = (
        ""
        if tiling.on_rows == OnRows.NEITHER
        else f", {OnRows(tiling.on_rows).name} along the rows"
    )
    tile = f"{rows} by {tiling.filters} accumulators in each core"
    return f"{tile}, K in chunks of {tiling.chunk}{streams}"
