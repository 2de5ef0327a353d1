"""The variant table: which words of the table pass through the lanes."""

from npu_ops.designs.scatter.spans import run_bounds
from npu_ops.designs.scatter.spec import Scatter
from npu_ops.designs.variants import Variant
from npu_ops.hardware.chips import Chip

# Rough times, only for choosing. The instructions of one run of rows, and of one window; a table
# passing through the windows; and the host copying it.
_RUN_NS, _WINDOW_NS = 1100, 2500
_ARRAY_BYTES_PER_NS, _HOST_BYTES_PER_NS = 16, 10
# In place, traffic that follows the updates also leaves DRAM to the rest of the machine.
_IN_PLACE_MARGIN = 4
# Planning takes over 1 KB of memory for each. Only a forced variant can get this far.
_MOST_RUNS = 2**20


def _sparse_refusal(scatter: Scatter, chip: Chip) -> str | None:
    runs = len(run_bounds(scatter.destinations.rows, scatter.table.row_bytes)) - 1
    if runs > _MOST_RUNS:
        return f"takes at most {_MOST_RUNS:,} runs of rows, not {runs:,}"
    dense_ns = _WINDOW_NS + scatter.table.byte_count // _ARRAY_BYTES_PER_NS
    sparse_ns = max(runs * _RUN_NS, scatter.addressed_bytes // _ARRAY_BYTES_PER_NS)
    if scatter.in_place:
        dense_ns *= _IN_PLACE_MARGIN
    else:
        sparse_ns += scatter.table.byte_count // _HOST_BYTES_PER_NS
    if scatter.variant or sparse_ns <= dense_ns:
        return None
    if scatter.in_place:
        return f"needs transfers for each of {runs:,} runs of rows"
    return "needs a copy of the table first, and then transfers for each run of rows"


SPARSE = Variant("sparse", "moves only the addressed slices", _sparse_refusal)
DENSE = Variant[Scatter]("dense", "streams the table once, for many small updates", lambda *_: None)
VARIANTS = (SPARSE, DENSE)
