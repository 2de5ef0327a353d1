"""Every run of conformance asks the tools again. Their logs stay until the next."""

import os
from pathlib import Path

from npu_ops.toolchain import cache


def use_fresh_cache():
    os.environ["NPU_OPS_CACHE"] = str(Path(__file__).parents[1] / "build" / "conformance")
    cache.clear()
