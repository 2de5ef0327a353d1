"""Builds the list of commands that one core runs in a job."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.control import (
    LONGEST_TRANSFER_BYTES,
    Index,
    Loop,
    Stream,
    Transfer,
    indexed,
)
from npu_ops.designs.gemm.commands.element_wise import ElementWise, Op
from npu_ops.designs.gemm.commands.encoding import encoded
from npu_ops.designs.headers import word_count
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import WORD_BYTES

Memo = dict[object, tuple[list[int], bytes, dict[bytes, int]]]


class Span(NamedTuple):
    """One axis of what a stream carries: the part that a core keeps, and its stride in memory."""

    size: int
    first: int
    kept: int
    stride: int


def span_of(carried: range, kept: range, stride: int) -> Span:
    return Span(len(carried), carried.index(kept[0]), len(kept), stride)


class Commands:
    """One core's. Its tables lie from `address` on, and the commands after them."""

    def __init__(self, address: int) -> None:
        self.address = address
        self.tables = bytearray()
        self.words: list[int] = []
        # So many of the words run only once, where tiles in a row share the header.
        self.prologue = 0
        self._known_tables: dict[bytes, int] = {}

    def add(self, command: NamedTuple) -> None:
        self.words += encoded(command)

    def map(self, op: Op, command: ElementWise) -> None:
        self.words += op, *command

    def table(self, offsets: Sequence[int] | np.ndarray) -> int:
        data = np.asarray(offsets, "<u2").tobytes()
        if data not in self._known_tables:
            self._known_tables[data] = self.address + len(self.tables)
            self.tables += data
        return self._known_tables[data]

    def aligned_table(self, data: bytes) -> int:
        """One that vector loads can read."""
        if self._known_tables.get(data, 1) % VECTOR_BYTES:
            self.tables += bytes(-(self.address + len(self.tables)) % VECTOR_BYTES)
            self._known_tables[data] = self.address + len(self.tables)
            self.tables += data
        return self._known_tables[data]

    def reuse(self, memo: Memo, key: object, write: Callable[[], None]) -> None:
        """Adds what `write` does, or what it did for a core with the same key and tables."""
        key = key, bytes(self.tables)
        if known := memo.get(key):
            self.words += known[0]
            self.tables[:], self._known_tables = known[1], known[2].copy()
            return
        start = len(self.words)
        write()
        memo[key] = self.words[start:], bytes(self.tables), self._known_tables.copy()

    def loop(self, count: int, a: int = 0, b: int = 0, c: int = 0, d: int = 0) -> "_Looping":
        """A context. Each trip advances the indices by these steps."""
        return _Looping(self.words, count, (a, b, c, d))

    @contextmanager
    def every(self, count: int) -> Iterator[None]:
        """Commands that run only every `count`th time that they are reached."""
        land = self._jump_ahead(count)
        yield
        land()

    def either(self, count: int, usual: Callable[[], None], last: Callable[[], None]) -> None:
        """In a loop of `count` trips, the commands of one function or, last time, the other."""
        with self.every(count):
            last()
            land = self._jump_ahead(0)
        usual()
        land()

    def _jump_ahead(self, count: int) -> Callable[[], None]:
        """To where the function that it returns is called."""
        start = len(self.words)
        self.add(Loop(0, count))
        end = len(self.words)

        def land() -> None:
            self.words[start:end] = encoded(Loop((len(self.words) - end) * WORD_BYTES, count))

        return land

    def skip(self, stream: Stream, byte_count: int) -> None:
        pieces, rest = divmod(byte_count, LONGEST_TRANSFER_BYTES)
        if pieces:
            with self.loop(pieces):
                self.add(skipping(stream, LONGEST_TRANSFER_BYTES))
        if rest:
            self.add(skipping(stream, rest))

    def move(
        self, stream: Stream, address: int, byte_count: int, before: int = 0, after: int = 0
    ) -> None:
        total = before + byte_count + after
        self.add(Transfer(stream, address, 1, byte_count, 0, before, 0, after, total))

    def receive(self, stream: Stream, address: int, spans: Sequence[Span]) -> None:
        """Keep a box of an array that the stream carries. The last axis counts bytes."""
        *outer, inner = spans
        while outer and _continues(outer[-1], inner):
            inner = _joined(outer.pop(), inner)
        rows = outer.pop() if outer else Span(1, 0, 1, 0)
        while outer and _continues(outer[-1], rows):
            rows = _joined(outer.pop(), rows)
        before, gap = rows.first * inner.size + inner.first, inner.size - inner.kept
        total = rows.size * inner.size
        after = total - before - rows.kept * inner.size + gap
        sizes = rows.kept, inner.kept, rows.stride, before, gap, after, total
        self._repeat(
            Transfer(stream, indexed(address, Index.C) if outer else address, *sizes), outer
        )

    def _repeat(self, transfer: Transfer, outer: list[Span]) -> None:
        if not outer:
            self.add(transfer)
            return
        (size, first, count, stride), *inner = outer
        each = transfer.total * math.prod(span.size for span in inner)
        self.skip(transfer.stream, first * each)
        with self.loop(count, c=stride):
            self._repeat(transfer, inner)
        self.skip(transfer.stream, (size - first - count) * each)


class _Looping:
    """Planners open so many loops that `contextmanager` would be a noticeable cost."""

    def __init__(self, words: list[int], count: int, steps: tuple[int, ...]) -> None:
        self._words, self._count, self._steps = words, count, steps

    def __enter__(self) -> None:
        self._start = len(self._words)

    def __exit__(self, *_: object) -> None:
        if self._count > 1 and (body := len(self._words) - self._start):
            distance = -(body + 1 + word_count(Loop)) * WORD_BYTES
            self._words += encoded(Loop(distance, self._count, self._steps))


def skipping(stream: Stream, byte_count: int) -> Transfer:
    return Transfer(stream, 0, 0, 0, 0, byte_count, 0, 0, byte_count)


def _continues(outer: Span, inner: Span) -> bool:
    is_dense = inner.kept == inner.size and outer.stride == inner.size * inner.stride
    return outer.kept == 1 or is_dense


def _joined(outer: Span, inner: Span) -> Span:
    first = outer.first * inner.size + inner.first
    return Span(outer.size * inner.size, first, outer.kept * inner.kept, inner.stride)
