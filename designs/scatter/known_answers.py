"""Small scatters that reach every operation of a program."""

from collections.abc import Sequence

import numpy as np

from npu_ops.designs.scatter.destinations import addresses
from npu_ops.designs.scatter.runs import scatter_runs
from npu_ops.designs.scatter.spec import Scatter, Table
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import DType
from npu_ops.toolchain.program import KnownAnswer

_TABLE_ROWS = 6
# The reduction, NumPy's function for it, the rows and their width.
_CASES = (
    ("sub", np.subtract, (4, 1, 4, 2), 259),
    ("mul", np.multiply, (0, 5, 0), 3),
    ("min", np.minimum, (3, 0), 600),
    ("update", None, (5, 1, 3), 600),
)


def known_answers(chip: Chip, dtypes: Sequence[DType]) -> list[KnownAnswer]:
    # Signed and unsigned integers run the same code.
    signed = [dtype for dtype in dtypes if dtype.kind != "u"]
    return [_known_answer(chip, dtype, *case) for dtype in signed for case in _CASES]


def _known_answer(
    chip: Chip, dtype: DType, name: str, ufunc: np.ufunc | None, rows: Sequence[int], width: int
) -> KnownAnswer:
    table = (np.arange(_TABLE_ROWS * width) % 23 - 11).astype(dtype).reshape(-1, width)
    updates = (np.arange(len(rows) * width) % 13 * 9 - 50).astype(dtype).reshape(-1, width)
    expected = table.copy()
    if ufunc:
        ufunc.at(expected, list(rows), updates)
    else:
        expected[list(rows)] = updates

    keys = addresses(np.array(rows), np.arange(len(rows)))
    scatter = Scatter(Table(dtype, _TABLE_ROWS, table[0].nbytes), keys, name, in_place=True)
    (schedule,), staging = scatter_runs(scatter, chip, dense=False)
    staged = np.zeros(staging.buffer_bytes, np.uint8)
    staging.fill(staged, updates.view(np.uint8))
    return KnownAnswer(
        schedule, [table, staged, updates], lambda after: np.array_equal(after[0], expected)
    )
