"""`make golden`: rewrites tests/toolchain/golden/ from the real tools."""

import json

from conformance.fresh_cache import use_fresh_cache
from conformance.real_tools import allocated_bytes, real_modules
from tests.toolchain import golden_files as golden

use_fresh_cache()
summaries = {}
for program in golden.summarised_programs():
    mlir = real_modules(program)[0]
    summaries[golden.label(program)] = golden.summary(mlir, *allocated_bytes(mlir))
golden.WHOLE_MODULE.write_text(real_modules(golden.WHOLE_PROGRAM)[1].strip() + "\n")
golden.SUMMARIES.write_text(json.dumps(summaries, indent=1, sort_keys=True) + "\n")
