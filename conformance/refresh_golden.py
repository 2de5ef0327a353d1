"""`make golden`: rewrites the golden files of tests/toolchain and tests/xrt from the real tools."""

import json

from conformance.fresh_cache import use_fresh_cache
from conformance.real_tools import allocated_bytes, real_modules
from conformance.test_instructions import from_aiecc
from npu_ops.hardware.chips import CHIPS
from tests.toolchain import golden_files as golden
from tests.xrt.schedules import golden_path, golden_schedule

use_fresh_cache()
summaries = {}
for program in golden.summarised_programs():
    mlir, _ = real_modules([program])
    summaries[golden.label(program)] = golden.summary(mlir, *allocated_bytes(program, mlir))
golden.WHOLE_MODULE.write_text(real_modules([golden.WHOLE_PROGRAM])[1].strip() + "\n")
golden.SUMMARIES.write_text(json.dumps(summaries, indent=1, sort_keys=True) + "\n")
for chip in CHIPS.values():
    golden_path(chip).write_bytes(from_aiecc(golden_schedule(chip), chip))
