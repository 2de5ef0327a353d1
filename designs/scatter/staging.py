"""The staging buffer: the lists of targets, and the updates that the host gathers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu_ops.designs.scatter.destinations import Numbers, group_bounds
from npu_ops.designs.scatter.spans import Spans
from npu_ops.hardware.sizes import WORD_BYTES, words_for

# The host gathers this much, at 10 GB/s, in the time that one more transfer takes to issue.
_BYTES_WORTH_A_TRANSFER = 5 * 1024


class Piece(NamedTuple):
    """The same bytes of several updates."""

    sources: Numbers
    first_byte: int
    end_byte: int

    @property
    def byte_count(self) -> int:
        return len(self.sources) * (self.end_byte - self.first_byte)


def spans_in_place(pieces: Sequence[Piece], row_bytes: int, free_spans: int = 0) -> Spans | None:
    """Where the pieces lie among the updates, if reading them there beats gathering them."""
    affordable = sum(piece.byte_count for piece in pieces) // _BYTES_WORTH_A_TRANSFER + free_spans
    if row_bytes % WORD_BYTES or not affordable:
        return None
    first_bytes, byte_counts = [], []
    for sources, first_byte, end_byte in pieces:
        width = end_byte - first_byte
        breaks = np.diff(sources) != 1 if width == row_bytes else np.ones(len(sources) - 1, bool)
        affordable -= int(np.count_nonzero(breaks)) + 1
        if affordable < 0:
            return None
        bounds = group_bounds(breaks)
        first_bytes.append(sources[bounds[:-1]] * row_bytes + first_byte)
        byte_counts.append(np.diff(bounds) * width)
    return Spans(
        np.concatenate(first_bytes) // WORD_BYTES, np.concatenate(byte_counts) // WORD_BYTES
    )


class Staging:
    """Lays the buffer out while jobs are planned, and fills it once it has been allocated."""

    def __init__(self) -> None:
        self.words = 0
        self._lists: list[tuple[int, NDArray[np.uint32]]] = []
        self._pieces: list[tuple[int, Piece]] = []

    @property
    def gathered_bytes(self) -> int:
        return sum(piece.byte_count for _, piece in self._pieces)

    def add_list(self, words: NDArray[np.uint32]) -> None:
        self._lists.append((self.words, words))
        self.words += len(words)

    def add_updates(self, pieces: Sequence[Piece]) -> None:
        """The pieces will lie back to back, from the next word on."""
        offset = self.words * WORD_BYTES
        for piece in pieces:
            self._pieces.append((offset, piece))
            offset += piece.byte_count
        self.words = words_for(offset)

    def fill(self, buffer: NDArray[np.uint32], updates: NDArray[np.uint8]) -> None:
        """`updates` has one row of bytes for each update."""
        for first_word, words in self._lists:
            buffer[first_word : first_word + len(words)] = words
        for offset, piece in self._pieces:
            sources, first_byte, end_byte = piece
            room = buffer.view(np.uint8)[offset : offset + piece.byte_count]
            room = room.reshape(len(sources), -1)
            if end_byte - first_byte == updates.shape[1]:
                # In its default mode, `take` gathers into a copy first.
                updates.take(sources, axis=0, out=room, mode="clip")
            else:
                room[:] = updates[sources, first_byte:end_byte]
