"""What the ops of a worker's own body cost, one after another. Its kernels count for themselves."""

from npu_ops.simulator.cost import constants as costs
from npu_ops.simulator.mlir import Op

TRIP_CYCLES = costs.BRANCH_CYCLES + costs.SCALAR_OPERATION.latency

_ROUTINES = {
    **dict.fromkeys(("divsi", "remsi", "divui", "remui", "floordivsi", "ceildivsi"), "divide"),
    **dict.fromkeys(("sitofp", "uitofp", "fptosi", "fptoui"), "float conversion"),
    **dict.fromkeys(("extf", "truncf"), "double"),
    "mulf": "float multiply",
    "divf": "float divide",
    "cmpf": "float compare",
}
_CYCLES = {
    "aie.objectfifo.acquire": costs.ACQUIRE_CYCLES,
    "aie.objectfifo.release": costs.RELEASE_CYCLES,
    "aie.use_lock": costs.RELEASE_CYCLES,
    "memref.load": costs.LOAD_LATENCY,
    "memref.store": 1,
    **dict.fromkeys(("func.call", "scf.if", "scf.for", "scf.while"), costs.BRANCH_CYCLES),
    **dict.fromkeys(("arith.constant", "arith.index_cast", "arith.index_castui"), 0),
    **dict.fromkeys(("arith.addf", "arith.subf"), costs.SCALAR_FLOAT_ADD.latency),
    **{
        f"arith.{name}": costs.BRANCH_CYCLES + costs.LIBRARY_CYCLES[routine]
        for name, routine in _ROUTINES.items()
    },
}


def op_cycles(op: Op) -> int:
    otherwise = costs.SCALAR_OPERATION.latency if op.name.startswith("arith.") else 0
    return _CYCLES.get(op.name, otherwise)
