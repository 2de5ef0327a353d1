"""How well a large call hides its copies: python scripts/bench_overlap.py [NAME ...]

The host's part is measured as in bench_host.py. Runs and syncs are modelled, on npu2.
"""

import sys
import time
from functools import partial

import numpy as np
from bench_host import SIMULATOR, IdleNpu

import npu_ops as npu
from npu_ops.bench.timing import modelled
from npu_ops.devices import every_call_on, get_device
from npu_ops.hardware.formats import BF16, F32, I8


class TimedNpu(IdleNpu):
    """It notes how long the host works beside each plan."""

    def run(self, plan, operands):
        super().run(plan, operands)
        self.beside_ms.append(0)

    def run_beside(self, plan, operands, meanwhile):
        self.run(plan, operands)
        start = time.thread_time()
        meanwhile()
        self.beside_ms[-1] = 1e3 * (time.thread_time() - start)


def gemm(m, k, n, dtype=BF16, order="C", precision="fast"):
    a, b = np.ones((m, k), dtype), np.ones((k, n), dtype, order)
    return partial(npu.gemm, a, b, out_dtype=dtype, precision=precision)


def conv(images, side, channels, layout="NHWC"):
    sizes = {"N": images, "C": channels, "H": side, "W": side}
    x = np.ones([sizes[axis] for axis in layout], BF16)
    weight = np.ones((channels, channels, 3, 3), BF16)
    return partial(npu.conv2d, x, weight, padding=1, layout=layout, precision="fast")


CALLS = {
    "gemm-4096-i8": partial(gemm, 4096, 4096, 4096, I8),
    "gemm-4096-fast": partial(gemm, 4096, 4096, 4096),
    "gemm-wide-transposed": partial(gemm, 2048, 2048, 8192, order="F"),
    "gemm-odd-i8": partial(gemm, 1999, 2003, 2011, I8),
    "gemm-odd-fast": partial(gemm, 1999, 2003, 2011),
    "gemm-odd-highest": partial(gemm, 1999, 2003, 2011, precision="highest"),
    "gemm-16-rows": partial(gemm, 16, 4096, 11008),
    "gemm-16-rows-transposed": partial(gemm, 16, 4096, 11008, order="F"),
    "gemm-128-rows": partial(gemm, 128, 4096, 4096),
    "gemm-512-rows": partial(gemm, 512, 4096, 11008),
    "gemm-512-rows-transposed": partial(gemm, 512, 4096, 11008, order="F"),
    "gemm-tall": partial(gemm, 32768, 1024, 256),
    "conv-56x64": partial(conv, 64, 56, 64),
    "conv-28x128-nchw": partial(conv, 64, 28, 128, "NCHW"),
    "conv-14x256": partial(conv, 64, 14, 256),
    "conv-7x512": partial(conv, 32, 7, 512),
    "pooling": lambda: partial(npu.max_pool2d, np.ones((8, 64, 128, 128), F32), 3, 2, 1),
    "dropout": lambda: partial(npu.grid_dropout, np.ones((256, 224, 224, 3), np.uint8), 4),
}


def times_ms(call, *, overlap):
    """The host's work, the runs, the syncs, and the whole call."""
    device, timings = TimedNpu(), []
    device.asynchronous = overlap
    with every_call_on(device):
        for _ in range(10):
            device.beside_ms, start = [], time.thread_time()
            call()
            timings.append((1e3 * (time.thread_time() - start), device.beside_ms))
    host, beside = min(timings)
    counts, probed = modelled(call, get_device(SIMULATOR), overlap=overlap)
    runs, syncs = [sum(run.total_us for run in each.runs) / 1e3 for each in probed], counts.sync_us
    return (
        host,
        sum(runs),
        syncs / 1e3,
        host + sum(runs) + syncs / 1e3 - sum(map(min, beside, runs)),
    )


def main():
    print("In ms. The ratio is the call, less its syncs, over the longer of its copies and runs.")
    titles = "copies", "runs", "syncs", "call", "uncut", "ratio"
    print(f"{'':26}", *(f"{title:>7}" for title in titles))
    for name in sys.argv[1:] or CALLS:
        call = CALLS[name]()
        *_, uncut = times_ms(call, overlap=False)
        host, runs, syncs, whole = times_ms(call, overlap=True)
        figures = host, runs, syncs, whole, uncut, (whole - syncs) / max(host, runs)
        print(f"{name:26}", *(f"{figure:7.2f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
