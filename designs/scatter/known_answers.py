"""Small scatters that reach every operation of a program."""

from collections.abc import Sequence

import numpy as np

from npu_ops.designs.scatter.destinations import grouped, sort_keys
from npu_ops.designs.scatter.jobs import Scatter, scatter_schedules
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import DType
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import View, as_operands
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

    keys = sort_keys(np.array(rows), np.arange(len(rows)))
    views = (View.contiguous(0, array.shape, dtype) for array in (table, updates, updates))
    table_view, lying, gathered = as_operands(*views)
    scatter = Scatter(name, grouped(keys), table_view, table_view, lying, gathered)
    (schedule,), staging = scatter_schedules(scatter, chip)
    staged = np.zeros(staging.nbytes + WORD_BYTES, np.uint8)
    staging.fill(staged, updates)
    return KnownAnswer(
        schedule, [table, updates, staged], lambda after: np.array_equal(after[0], expected)
    )
