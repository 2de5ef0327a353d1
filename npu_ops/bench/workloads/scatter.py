"""Scatter into caches and embedding tables."""

from functools import partial

import numpy as np

import npu_ops as npu
from npu_ops.bench.targets import runs_of_rows, share
from npu_ops.bench.workload import Call, Case, Workload, values
from npu_ops.hardware.formats import BF16, F16, F32, I8, I32, DType

_LONG_RUN_BYTES = 20 * 1024


def _scatter(
    name: str,
    table_shape: tuple[int, int],
    dtype: DType,
    reduction: str,
    runs: int,
    rows_per_run: int = 1,
    *,
    evenly: bool = False,
) -> Workload:
    """In place, to runs of adjacent rows that lie evenly or at random."""
    rows, width = table_shape

    def prepare() -> Case:
        places = rows // (rows_per_run + 1)
        chosen = np.random.default_rng(0).choice(places, runs, replace=False)
        firsts = np.arange(runs) * (rows // runs) if evenly else chosen * (rows_per_run + 1)
        indices = (firsts[:, None] + np.arange(rows_per_run)).ravel()
        table = npu.asarray(values(table_shape, dtype))
        updates = values((len(indices), width), dtype)

        def on_cpu() -> Call:
            if reduction == "update":
                return partial(table.__setitem__, indices, updates)
            combine = {"add": np.add, "mul": np.multiply, "max": np.maximum}[reduction]
            # No index repeats, so NumPy can do without its slower `at`.
            return lambda: table.__setitem__(indices, combine(table[indices], updates))

        call = partial(npu.scatter_nd, table, indices[:, None], updates, reduction, out=table)
        return Case(call, on_cpu)

    is_long = rows_per_run * width * dtype.itemsize >= _LONG_RUN_BYTES
    return Workload(f"scatter/{name}", prepare, [share(0.7) if is_long else runs_of_rows(runs)])


def _zipf_rows() -> Case:
    rows, width, count = 30522, 768, 4096
    indices = np.random.default_rng(0).zipf(1.2, count) % rows
    table, updates = npu.asarray(values((rows, width), F32)), values((count, width), F32)
    call = partial(npu.scatter_nd, table, indices[:, None], updates, "add", out=table)
    return Case(call, lambda: partial(np.add.at, table, indices, updates))


WORKLOADS = (
    # 32 heads of 4096 positions; a step writes one position of each, and a prompt many.
    _scatter("kv-step-f16", (32 * 4096, 128), F16, "update", 32, evenly=True),
    _scatter("kv-step-batch16-f16", (512 * 512, 128), F16, "update", 512, evenly=True),
    _scatter("kv-prompt-f16", (32 * 4096, 128), F16, "update", 32, 512, evenly=True),
    _scatter("embedding-update-f32", (30522, 768), F32, "update", 512),
    _scatter("embedding-add-f32", (30522, 768), F32, "add", 512),
    _scatter("embedding-add-bf16", (32000, 1024), BF16, "add", 512),
    _scatter("odd-rows-max-i8", (100_003, 333), I8, "max", 500),
    _scatter("20k-rows-update-f32", (2048, 5120), F32, "update", 512),
    _scatter("20k-rows-add-f32", (2048, 5120), F32, "add", 512),
    _scatter("20k-rows-add-f16", (2048, 10240), F16, "add", 512),
    _scatter("20k-rows-max-f16", (2048, 10240), F16, "max", 512),
    _scatter("20k-rows-mul-f32", (2048, 5120), F32, "mul", 512),
    _scatter("20k-rows-mul-f16", (2048, 10240), F16, "mul", 512),
    _scatter("20k-rows-mul-bf16", (2048, 10240), BF16, "mul", 512),
    _scatter("runs-of-short-rows-add-f32", (400_000, 16), F32, "add", 400, 320),
    _scatter("odd-runs-add-i32", (20_011, 751), I32, "add", 499, 7),
    _scatter("odd-long-rows-add-bf16", (2003, 10_501), BF16, "add", 499),
    _scatter("odd-long-rows-update-i8", (2003, 21_001), I8, "update", 499),
    Workload("scatter/zipf-gradient-f32", _zipf_rows),
)
