"""Run by the Python that has mlir-aie. Answers each program's label with real IRON's modules."""

import json
import sys
import traceback

from conformance.programs import PROGRAMS, schedules
from npu_ops.toolchain.emit import emit_mlir
from npu_ops.toolchain.real_iron import real_iron

for line in sys.stdin:
    program = PROGRAMS[line.strip()]
    try:
        reply = {"modules": [emit_mlir(program, run, real_iron()) for run in schedules(program)]}
    except Exception:
        reply = {"error": traceback.format_exc()}
    print(json.dumps(reply), flush=True)
