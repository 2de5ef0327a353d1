"""Each limit is in the manual, and a call past it is refused before memory is taken."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import npu_ops as npu
from npu_ops import limits
from tests.arrays.calls import ROWS

MOST_BYTES = 2**22


def vast(*shape, dtype="float32"):
    return np.broadcast_to(np.zeros((), dtype), shape)


def assert_refused(call):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"^\w+: .*, and the limit is [\d,]+$"):
            call()
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()


@pytest.fixture(autouse=True)
def loaded(monkeypatch):
    """So that importing is not counted."""
    monkeypatch.setenv("NPU_OPS_DEVICE", "sim:npu2")
    for name in npu.__all__:
        getattr(npu, name)
    npu.empty(1, "uint8")


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    stated = dict(re.findall(r"^\| `(MAX_\w+)` \| ([\d,]+) \|", page, re.MULTILINE))
    assert stated == {name: f"{n:,}" for name, n in vars(limits).items() if name.startswith("MAX_")}


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_every_tensor_argument_refuses_four_gibibytes(row):
    clean = row.sample(row.dtypes[0])
    for name, values in clean.items():
        if name in ("fill", "bias"):  # whose shapes are checked first
            continue
        count = 2**32 // values[:1].nbytes + 1
        for given in (
            vast(count, *values.shape[1:], dtype=values.dtype.newbyteorder()),
            [[[1.0] * 2**10] * 2**10] * 2**10,
            range(2**40),
        ):
            assert_refused(lambda: row(clean | {name: given}))  # noqa: B023


IMAGE = vast(1, 1, 4, 4)
PAST_A_LIMIT = {
    "a new array": lambda: npu.empty((2**16, 2**16), "uint8"),
    "rank": lambda: npu.scatter_nd(vast(*[1] * 33), [[0]], vast(*[1] * 33)),
    "window": lambda: npu.max_pool2d(IMAGE, 2**20 + 1),
    "span": lambda: npu.avg_pool2d(IMAGE, 2**11, dilation=2**11, padding=2**20),
    "padded pooling": lambda: npu.avg_pool2d(IMAGE, 1, padding=2**20),
    "widened result": lambda: npu.max_pool2d(vast(2**31, 1, 1, dtype="u1"), 1, out_dtype="f4"),
    "pooling indices": lambda: npu.max_pool2d(vast(2**29, 1, 1), 1, return_indices=True),
    "table's shape": lambda: npu.scatter_nd((2**40,), [[0]], vast(1)),
    "index tuples": lambda: npu.scatter_nd(vast(4), vast(2**26 + 1, 1, dtype="i1"), vast(1)),
    "K": lambda: npu.gemm(vast(1, 2**22 + 1), vast(2**22 + 1, 1)),
    "outer product": lambda: npu.gemm(vast(2**16, 1), vast(1, 2**16)),
    "broadcast batches": lambda: npu.gemm(vast(2**16, 1, 1, 1), vast(2**16, 1, 1)),
    "filter": lambda: npu.conv2d(vast(2**22 + 1, 1, 1), vast(1, 2**22 + 1, 1, 1)),
    "padded convolution": lambda: npu.conv2d(IMAGE, vast(1, 1, 1, 1), padding=2**20),
    "grid": lambda: npu.grid_dropout(IMAGE, 2**11),
    "holes of a batch": lambda: npu.grid_dropout(vast(64, 1024, 1024, 1), 1024, rng=0),
    "boxes": lambda: npu.grid_dropout(IMAGE, boxes=vast(2**26, 4, dtype="i8")),
    "boxes of a grid": lambda: npu.grid_boxes([(9, 9)] * 64, 1024),
    "fill": lambda: npu.grid_dropout(vast(513, 1, 1), 1, fill=range(513), layout="NCHW"),
}


@pytest.mark.parametrize("call", PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_a_call_past_a_limit_is_refused(call):
    assert_refused(call)


def test_a_call_at_a_limit_is_taken():
    assert npu.empty([1] * limits.MAX_RANK, "uint8").ndim == limits.MAX_RANK
    assert npu.max_pool2d(IMAGE, 1, stride=limits.MAX_WINDOW).tolist() == [[[[0]]]]
