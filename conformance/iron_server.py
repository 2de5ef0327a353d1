"""Run by the Python that has mlir-aie. Answers the labels of a design's programs with its MLIR."""

import json
import sys
import traceback

from conformance.programs import PROGRAMS, schedules
from npu_ops.toolchain.emit import emit_mlir
from npu_ops.toolchain.real_iron import real_iron

for line in sys.stdin:
    programs = [PROGRAMS[name] for name in line.split()]
    try:
        modules = [emit_mlir(programs[0], run, real_iron()) for run in schedules(programs)]
        reply = {"modules": modules}
    except Exception:
        reply = {"error": traceback.format_exc()}
    print(json.dumps(reply), flush=True)
