"""Prints the modelled cycles of each run of a call, with a run's budget cut to a testable size.

The plans take their shares of the budget when they are imported, so this is a process of its own.
"""

import json
import sys

import numpy as np

import npu_ops as npu
from npu_ops.devices import every_call_on
from npu_ops.hardware import chips
from npu_ops.hardware.formats import BF16
from npu_ops.runtime.buffers import HostMemory
from npu_ops.simulator.cost.constants import ARRAYS
from npu_ops.simulator.timing.probe import Probe

BUDGET_CYCLES = 2_000_000


def ones(dtype, *shape):
    return np.ones(shape, dtype)


def longest_chain():
    return npu.post.gelu(), npu.post.prelu(2.0), npu.post.tanh(2, 3)


def scatter(rows, width, count):
    indices = np.random.default_rng(0).integers(0, rows, (count, 1))
    table = npu.asarray(ones("f2", rows, width))
    npu.scatter_nd(table, indices, ones("f2", count, width), "mul", out=table)


# Each keeps the cores as busy for a byte as its operator can.
CALLS = {
    "pool-wide-window": lambda: npu.max_pool2d(ones("f4", 16, 64, 112, 112), 15, 1, 7),
    "pool-short-rows": lambda: npu.max_pool2d(ones("f4", 900, 512, 5, 3), 3, 1, 1),
    "dropout-many-holes": lambda: npu.grid_dropout(ones("u1", 1200, 128, 128, 3), 64, rng=0),
    "dropout-mirrored": lambda: npu.grid_dropout(
        npu.asarray(ones("u1", 10000, 32, 31, 3))[:, :, ::-1], 2, rng=0
    ),
    "scatter-elements": lambda: scatter(50_000, 1, 400_000),
    "scatter-rows": lambda: scatter(4000, 1001, 20_000),
    "gemm-blocked": lambda: npu.gemm(ones(BF16, 3000, 2000), ones(BF16, 2000, 3000)),
    "gemm-shallow": lambda: npu.gemm(ones(BF16, 9000, 3), ones(BF16, 3, 9000)),
    "gemm-post-ops": lambda: npu.gemm(
        ones(BF16, 1000, 3), ones(BF16, 3, 1500), alpha=2, post_ops=longest_chain()
    ),
    "attention-masked": lambda: npu.scaled_dot_product_attention(
        *ones("f2", 3, 8, 512, 128), ones("f2", 8, 512, 512)
    ),
}


def run_cycles(call, chip):
    probe = Probe(chip, HostMemory())
    with every_call_on(probe), npu.profile():
        call()
    cycles_per_us = 1000 * ARRAYS[chip].clock_ghz
    return [run.array_us * cycles_per_us for each in probe.probed for run in each.runs]


if __name__ == "__main__":
    chips.RUN_CYCLE_BUDGET = BUDGET_CYCLES
    chip = chips.CHIPS[sys.argv[1]]
    print(json.dumps({name: run_cycles(call, chip) for name, call in CALLS.items()}))
