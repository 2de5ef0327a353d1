"""Prints the errors and start-up times of docs/gemm.md. It runs in the simulator."""

import os
import subprocess
import sys
import tempfile

import numpy as np

import npu_ops as npu
from npu_ops.hardware.formats import FLOATS

_FIRST_CALL = """
import os, ml_dtypes, numpy as np, npu_ops as npu
x = np.ones((64, 64), ml_dtypes.bfloat16)
start = sum(os.times()[:4])
npu.gemm(x, x, device="sim:npu2")
print(sum(os.times()[:4]) - start)
"""


def errors() -> None:
    """Relative, in the Frobenius norm. Uneven data has each k scaled up in A and down in B."""
    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, 128, 1024))
    scales = 2.0 ** random.uniform(-3, 3, 1024)
    for device in ("sim:npu1", "sim:npu2"):
        for dtype in FLOATS:
            for precision in ("highest", "high", "fast"):
                found = []
                for pair in ((a, b.T), (a * scales, (b / scales).T)):
                    x, y = (each.astype(dtype) for each in pair)
                    exact = x.astype(float) @ y.astype(float)
                    got = npu.gemm(x, y, precision=precision, out_dtype="f4", device=device)
                    found.append(np.linalg.norm(got - exact) / np.linalg.norm(exact))
                print(f"{device} {dtype} {precision}: even {found[0]:.0e}, uneven {found[1]:.0e}")


def starts() -> None:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NPU_OPS_CACHE": cache}
        for name in ("cold", "cached"):
            seconds = subprocess.check_output([sys.executable, "-c", _FIRST_CALL], env=environment)
            print(f"{name} start: {float(seconds):.2f} s of CPU time")


if __name__ == "__main__":
    starts()
    errors()
