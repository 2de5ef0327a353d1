"""Times the host's share of a scatter in place, beside all of `np.add.at`.

The host's share is all that comes before the run: checking and sorting the indices, planning,
gathering updates, encoding the instructions and finding the ranges to sync. It is timed for new
indices, and for the same again. Times are CPU times, the best of several.
"""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import npu_ops as npu
from npu_ops.bench.idle import IdleDevice
from npu_ops.devices import every_call_on
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.formats import Array
from npu_ops.pipeline.compiler import forget_compiled
from npu_ops.runtime.instructions import encode
from npu_ops.runtime.ranges import Syncs

REPEATS = 7


class Case(NamedTuple):
    name: str
    table_shape: tuple[int, ...]
    rows: Array


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    million = 1_000_000
    zipf = (rng.zipf(1.2, million) - 1) % million
    yield Case("1M elements into 1M, Zipf 1.2", (million,), zipf)
    yield Case("1M elements into 1M, uniform", (million,), rng.integers(0, million, million))
    yield Case("1M elements, all to one", (million,), np.zeros(million, int))
    yield Case("200k rows into 20000x64", (20_000, 64), rng.integers(0, 20_000, 200_000))
    yield Case("512 rows into 50000x768", (50_000, 768), rng.integers(0, 50_000, 512))
    yield Case("32 rows, evenly, into 131072x128", (32 * 4096, 128), np.arange(32) * 4096 + 7)
    yield Case("1 row into 50000x768", (50_000, 768), np.array([7]))


def best_ms(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(REPEATS):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return 1000 * min(seconds)


def report(case: Case) -> None:
    data = np.zeros(case.table_shape, np.float32)
    values = np.ones((len(case.rows), *case.table_shape[1:]), np.float32)
    idle = IdleDevice(NPU2)
    with every_call_on(idle):
        table, updates = npu.asarray(data), npu.asarray(values)

        def host_share(rows: Array = case.rows) -> None:
            last = idle.last_plan
            npu.scatter_nd(table, rows[:, None], updates, "add", out=table)
            # The NPU's device keeps this work for a plan that it has met.
            for schedule in () if idle.last_plan is last else idle.last_plan.schedules:
                encode(schedule, NPU2)
                Syncs.of(schedule, [True] * 4)

        def with_new_indices() -> None:
            forget_compiled()
            host_share(others.pop())

        others = [np.roll(case.rows, shift + 1) for shift in range(REPEATS)]
        new_ms, again_ms = best_ms(with_new_indices), best_ms(host_share)
    numpy_ms = best_ms(lambda: np.add.at(data, case.rows, values))
    variant = idle.last_plan.choice.variant
    print(f"{case.name:<34}{variant:<9}{new_ms:>9.3f}{again_ms:>10.3f}{numpy_ms:>14.3f}")


if __name__ == "__main__":
    print(f"{'float32 add':<34}{'variant':<9}{'new ms':>9}{'again ms':>10}{'np.add.at ms':>14}")
    for case in cases():
        report(case)
