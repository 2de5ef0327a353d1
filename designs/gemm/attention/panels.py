"""Turns rows of Q, K and V into the multiplier's panels, which lie step after step.

Where many tiles need the same keys, a first step converts K and V once, into DRAM.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from npu_ops.designs.gemm.attention.plan import Attention, line_bytes
from npu_ops.designs.gemm.commands.control import Clear, Stream
from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.commands.lists import Commands, Span
from npu_ops.designs.gemm.commands.matrix import Convert, Gather, Transpose
from npu_ops.designs.gemm.epilogue.instructions import wrapped
from npu_ops.designs.gemm.kernels import (
    BLOCK_BYTES,
    BLOCK_SIDE,
    CORE_BYTES,
    CORES_PER_COLUMN,
    SLIVER_BYTES,
    SLIVER_ROW_BYTES,
    Kernel,
)
from npu_ops.designs.gemm.products.results import joined_drains, region_of, send
from npu_ops.designs.gemm.products.spec import Box, offset_of
from npu_ops.designs.gemm.rows.commands import ZERO, Elements
from npu_ops.designs.gemm.scheduling.queues import Region
from npu_ops.designs.gemm.scheduling.rounds import Header, Round, StreamPart, Work
from npu_ops.hardware.chips import KIB
from npu_ops.hardware.formats import BF16, U8
from npu_ops.hardware.sizes import ceildiv, pieces, round_up
from npu_ops.hardware.views import View

SLIVER_VALUES = 16
# Gathers and conversions take at least so many slivers or panels, and may run on past their own.
LEAST_SLIVERS = 4
# Of a chunk of K or of V that is converted once. A core holds its rows and its slivers.
MOST_PACKED_VALUES = 8192
_SLIVERS, _HEADER = CORE_BYTES + 20 * KIB, CORE_BYTES + 38 * KIB
# An upper estimate, for the time-out.
_ROUND_CYCLES = 100_000
_ONE = range(1)


def receive(
    commands: Commands,
    view: View,
    boxes: tuple[Box, Box],
    address: int,
    shape: tuple[int, int],
    padding: int = 0,
) -> None:
    """Keeps the second box of the first, in rows of that shape whose rest becomes `padding`."""
    (sent, kept), (rows, columns) = boxes, shape
    pitch, own = columns * view.itemsize, len(kept.filters) * view.itemsize
    if own < pitch or len(kept.columns) < rows:
        commands.add(Clear(address, rows * pitch, both_halves(padding)))
    spans = [
        Span(len(every), some.start - every.start, len(some), pitch)
        for every, some in ((sent.images, kept.images), (sent.columns, kept.columns))
    ]
    spans.append(Span(line_bytes(view, sent.filters), 0, own, 1))
    commands.receive(Stream.COLUMN, address, spans)


def both_halves(bits: int) -> int:
    return wrapped(bits * 0x10001)


def gather(
    commands: Commands,
    target: int,
    source: int,
    firsts: np.ndarray,
    block_stride: int = SLIVER_BYTES // 2,
) -> None:
    """A sliver from each eight rows, which start at these values."""
    table, slivers = firsts * BF16.itemsize, firsts.size // BLOCK_SIDE
    is_aligned = slivers >= LEAST_SLIVERS and not ((table | source) % SLIVER_ROW_BYTES).any()
    slivers = max(slivers, 2)
    address = commands.table(np.resize(table, slivers * BLOCK_SIDE))
    strides = block_stride, 2 * block_stride
    commands.add(Gather(target, source, address, slivers, SLIVER_ROW_BYTES, *strides, is_aligned))


def convert_rows(
    commands: Commands, kernel: Kernel, places: tuple[int, int, int], shape: tuple[int, int]
) -> None:
    """Of queries or keys. The places are those of the rows, the slivers and the panels."""
    (source, slivers, target), (count, depth) = places, shape
    steps = np.arange(0, depth, SLIVER_VALUES).reshape(-1, kernel.panel_slivers).T
    firsts = steps[..., None] + np.arange(round_up(count, BLOCK_SIDE)) % count * depth
    gather(commands, slivers, source, firsts)
    panels = firsts[0].size // BLOCK_SIDE
    commands.add(Convert(target, slivers, panels, panels * SLIVER_BYTES))


def convert_values(
    commands: Commands, kernel: Kernel, places: tuple[int, int, int], shape: tuple[int, int]
) -> None:
    """Eight rows of V make a block in each of two panels, which must then be transposed."""
    (source, slivers, target), (count, width) = places, shape
    rows = np.arange(0, count, kernel.step)[:, None, None] + np.arange(BLOCK_SIDE)
    firsts = rows * width + np.arange(0, width, SLIVER_VALUES)[:, None]
    panels = len(rows) * width // BLOCK_SIDE
    for block in range(kernel.step // BLOCK_SIDE):
        sliver, half = divmod(block, kernel.sliver_blocks)
        to = slivers + sliver * panels * SLIVER_BYTES + half * SLIVER_BYTES // 2
        first_row = source + block * BLOCK_SIDE * width * BF16.itemsize
        gather(commands, to, first_row, firsts, SLIVER_BYTES)
    commands.add(Transpose(slivers, panels * kernel.panel_slivers))
    commands.add(Convert(target, slivers, panels, panels * SLIVER_BYTES))


def padded(kernel: Kernel, keys: int, features: int, *, of_values: bool) -> tuple[int, int]:
    """To whole steps along what is summed, and to whole strips of results."""
    units = (kernel.step, kernel.least_columns)[:: 1 if of_values else -1]
    return round_up(keys, units[0]), round_up(features, units[1])


def panel_bytes(kernel: Kernel, attention: Attention, keys: int) -> tuple[int, int]:
    """Of so many keys, and of their values."""
    shapes = (
        padded(kernel, keys, attention.k.shape[-1], of_values=False),
        padded(kernel, keys, attention.v.shape[-1], of_values=True),
    )
    first, second = (a * b // (BLOCK_SIDE * kernel.step) * kernel.panel_bytes for a, b in shapes)
    return first, second


class KeyPacker:
    """Writes the panels of each chunk of K, and behind them those of its V."""

    def __init__(self, kernel: Kernel, attention: Attention, chunk: int) -> None:
        self._kernel, self._attention, self._chunk = kernel, attention, chunk
        _, k, v, *_ = attention
        axes = zip(k.shape[:-2], k.strides, v.strides, strict=False)
        shape = [size if any(strides) else 1 for size, *strides in axes]
        shape += ceildiv(k.shape[-2], chunk), sum(panel_bytes(kernel, attention, chunk))
        buffer = max(view.buffer for view in attention.views) + 1
        # It is the plans' last operand, and is indexed (..., head, 1, chunk, byte).
        self.panels = View.contiguous(buffer, shape, U8)
        self._headers: dict[tuple[bool, int], Header] = {}

    def rounds(self) -> Iterator[Round]:
        tiles = pieces(self._attention.k.shape[-2], CORES_PER_COLUMN * self._chunk)
        heads = itertools.product(*map(range, self.panels.shape[:-3]))
        works = [self._work(*each) for each in itertools.product(tiles, (False, True), heads)]
        for some in pieces(len(works), self._kernel.chip.columns):
            yield Round(works[some.start : some.stop], (), 3, _ROUND_CYCLES)

    def _work(self, keys: range, of_values: bool, index: tuple[int, ...]) -> Work:
        view = self._attention.v if of_values else self._attention.k
        box = Box(index[:-1], range(index[-1], index[-1] + 1), _ONE, keys, range(view.shape[-1]))
        shares = [keys[core * self._chunk :][: self._chunk] for core in range(CORES_PER_COLUMN)]
        sizes = [panel_bytes(self._kernel, self._attention, len(share)) for share in shares]
        if (kind := (of_values, len(keys))) not in self._headers:
            cores = [self._core(view, box, share, of_values) for share in shares]
            for number, core in enumerate(cores):
                send(core, self._kernel, CORE_BYTES, [size[of_values] for size in sizes], number)
            self._headers[kind] = Header(self._kernel, cores, sum(map(bool, shares)))
        written = []
        for share, size in zip(filter(None, shares), sizes, strict=False):
            at = *index, 0, share.start // self._chunk, size[0] * of_values
            written.append(Region(self.panels.buffer, offset_of(self.panels, at), size[of_values]))
        pairs = joined_drains(written[:2]), joined_drains(written[2:])
        fills = [StreamPart(0, self._headers[kind]), StreamPart(1, region_of(view, box))]
        return Work(fills, [[StreamPart(2, each) for each in pair] for pair in pairs])

    def _core(self, view: View, box: Box, own: range, of_values: bool) -> Commands:
        commands, kernel = Commands(_HEADER), self._kernel
        if own:
            shape = padded(kernel, len(own), view.shape[-1], of_values=of_values)
            receive(commands, view, (box, box._replace(columns=own)), CORE_BYTES, shape)
            convert = convert_values if of_values else convert_rows
            convert(commands, kernel, (CORE_BYTES, _SLIVERS, CORE_BYTES), shape)
        else:
            commands.skip(Stream.COLUMN, region_of(view, box).nbytes)
        return commands


def clear_future(commands: Commands, scores: int, queries: range, keys: range, blocks: int) -> None:
    """Zeroes the scores that causality hides, as adding minus infinity would not hide a NaN.

    Each panel of queries has so many blocks of scores.
    """
    # A command takes at least two blocks, which is a sliver's worth of keys.
    two_blocks = Elements(commands, BF16, BLOCK_SIDE * SLIVER_VALUES)
    block, query, key = np.indices((2, BLOCK_SIDE, BLOCK_SIDE), "<i4")
    ages = commands.aligned_table((query - key - block * BLOCK_SIDE).tobytes())
    key_bytes, count = BLOCK_BYTES // BLOCK_SIDE, blocks * BLOCK_SIDE
    for panel, first in enumerate(queries[::BLOCK_SIDE]):
        lead, start = first - keys.start, scores + panel * count * key_bytes
        seen_by_all = max(lead + 1, 0) // SLIVER_VALUES * SLIVER_VALUES
        seen_by_any = min(round_up(max(lead + BLOCK_SIDE, 0), SLIVER_VALUES), count)
        for at in range(seen_by_all, seen_by_any, SLIVER_VALUES):
            place = start + at * key_bytes
            two_blocks.map(Op.SELECT, place, ages, ZERO, place, at - lead)
        if seen_by_any < count:
            commands.add(Clear(start + seen_by_any * key_bytes, (count - seen_by_any) * key_bytes))
