"""The commands of a column's four cores, as the column's stream carries them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from npu_ops.designs.gemm.commands.control import Finish, Jump, Loop, Stream
from npu_ops.designs.gemm.commands.encoding import encoded
from npu_ops.designs.gemm.commands.lists import Commands, skipping
from npu_ops.designs.gemm.design import PAIRS
from npu_ops.designs.gemm.kernels import CORES_PER_COLUMN, Kernel
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.sizes import WORD_BYTES, round_up


class Padding(NamedTuple):
    """The bytes that take each stream to the end of a batch. A column's last header skips them."""

    after_header: int = 0
    column: int = 0
    rows: tuple[int, ...] = (0,) * CORES_PER_COLUMN
    results: tuple[int, ...] = (0,) * PAIRS


_NO_PADDING = Padding()
_SKIP_BYTES = WORD_BYTES * len(encoded(skipping(Stream.ROW, 0)))
_LOOP_BYTES = WORD_BYTES * len(encoded(Loop(0, 0)))
_LOADER_BYTES = CORES_PER_COLUMN * (_SKIP_BYTES + WORD_BYTES * len(encoded(Jump(0))))
_ENDING_BYTES = _LOOP_BYTES + 3 * _SKIP_BYTES + WORD_BYTES


class Header:
    def __init__(self, kernel: Kernel, cores: Sequence[Commands], working: int = 0) -> None:
        self._kernel, self._cores, self.working = kernel, cores, working
        self._bodies = [bytes(core.tables) + _bytes(core.words) for core in cores]
        self._built: dict[tuple[int, Padding], bytes] = {}
        # What follows a header in the stream is copied faster if it starts on a vector.
        self._sizes = [round_up(len(body) + _ENDING_BYTES, VECTOR_BYTES) for body in self._bodies]
        self.can_pad = self._fits(self._sizes)

    def size(self, repeats: int) -> int:
        """In bytes, whatever the padding."""
        return _LOADER_BYTES + sum(self._sizes) if self.can_pad else len(self.encoded(repeats))

    def encoded(self, repeats: int, padding: Padding = _NO_PADDING) -> bytes:
        """A loader for each core, and then each core's tables and commands."""
        if (repeats, padding) not in self._built:
            images = [self._image(core, repeats, padding) for core in range(len(self._cores))]
            assert self._fits(map(len, images)), "a header does not fit"
            loaders, total = Commands(0), sum(map(len, images)) + padding.after_header
            befores = accumulate(map(len, images), initial=0)
            for core, size, before in zip(self._cores, map(len, images), befores, strict=False):
                loaders.move(Stream.COLUMN, core.address, size, before, total - before - size)
                loaders.add(Jump(core.address + len(core.tables)))
            self._built[repeats, padding] = b"".join([_bytes(loaders.words), *images])
        return self._built[repeats, padding]

    def _fits(self, sizes: Iterable[int]) -> bool:
        ends = (core.address + size for core, size in zip(self._cores, sizes, strict=True))
        return max(ends) <= self._kernel.memory_bytes

    def _image(self, index: int, repeats: int, padding: Padding) -> bytes:
        core, results = self._cores[index], 0 if index % 2 else padding.results[index // 2]
        looped = WORD_BYTES * (len(core.words) - core.prologue) * (repeats > 1)
        ending = _ending(looped, repeats, results, padding.column, padding.rows[index])
        image = self._bodies[index] + ending
        size = self._sizes[index] if self.can_pad else round_up(len(image), VECTOR_BYTES)
        return image.ljust(size, b"\0")


@lru_cache(maxsize=1024)
def _ending(looped_bytes: int, repeats: int, results: int, column: int, row: int) -> bytes:
    """The results' padding comes first, as the next step waits for it."""
    ending = Commands(0)
    if looped_bytes:
        ending.add(Loop(-looped_bytes - _LOOP_BYTES, repeats))
    for stream, size in (Stream.RESULT, results), (Stream.COLUMN, column), (Stream.ROW, row):
        ending.skip(stream, size)
    ending.add(Finish())
    return _bytes(ending.words)


def _bytes(words: list[int]) -> bytes:
    return np.fromiter(words, np.int64, len(words)).astype("<u4").tobytes()
