"""Pool a photograph on the default device, and check the results against NumPy."""

import shutil
import sys
from pathlib import Path

import numpy as np
from matplotlib import cbook
from numpy.lib.stride_tricks import sliding_window_view

import npu_ops as npu
from npu_ops.cli.pictures import Picture, read_picture, write_picture
from npu_ops.hardware.formats import Array

FOLDER = Path("build/demo")
KERNEL, STRIDE = 3, 2
# Nine pixels sum exactly, so an average errs only in its division.
POOLS = {"max": (npu.max_pool2d, np.max, 0.0), "avg": (npu.avg_pool2d, np.mean, 2**-22)}


def windows(image: Array) -> Array:
    return sliding_window_view(image, (KERNEL, KERNEL), axis=(1, 2))[:, ::STRIDE, ::STRIDE]


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    # The README's later commands read this copy.
    sample = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    photograph = read_picture(shutil.copyfile(sample, FOLDER / "photo.jpg"))
    image = photograph.pixels.transpose(2, 0, 1).astype(np.float32)
    for name, (pool, reduce, tolerance) in POOLS.items():
        with npu.profile(timed=False) as counts:
            pooled = pool(image, KERNEL, STRIDE)
        expected = reduce(windows(image.astype(np.float64)), axis=(3, 4))
        if not np.allclose(pooled, expected, rtol=tolerance, atol=0):
            sys.exit(f"{name} pooling differs from NumPy")
        path = FOLDER / f"{name}.png"
        write_picture(path, Picture(pooled.transpose(1, 2, 0)))
        print(
            f"{name} pool {image.shape} -> {pooled.shape} matches NumPy: {path}\n"
            f"  device {', '.join(counts.devices)}, variant {', '.join(counts.variants)}, "
            f"{counts.cores} cores, {counts.dram_bytes:,} bytes moved "
            f"for {image.nbytes + pooled.nbytes:,} in and out"
        )


if __name__ == "__main__":
    main()
