"""A batch of images as it lies in memory, and the words by which the DMA reads or writes it."""

import math
from typing import NamedTuple

from npu_ops.designs.dropout.headers import ENDLESS, MAX_GAP_BYTES, RowLayout
from npu_ops.designs.gather_lists import BYTES_WORTH_A_TRANSFER
from npu_ops.hardware.dma import SHIM_TILE, merged
from npu_ops.hardware.formats import U8, U32
from npu_ops.hardware.sizes import WORD_BYTES, words_for
from npu_ops.hardware.views import View
from npu_ops.limits import MAX_TENSOR_BYTES

# This many transfers are lost in the fixed cost of a run.
_FEW_TRANSFERS = 64
# Past this many, planning them takes longer than the host's copy, unless each is this long.
_MANY_TRANSFERS, _LONG_TRANSFER_BYTES = 4096, 2**17
# Reading through gaps stops paying when the words are this many times the rows.
_MAX_WASTE = 4


class Reading(NamedTuple):
    words: View
    rows: RowLayout


class Images(NamedTuple):
    """Either an image is one plane of interleaved pixels, or each channel is a plane of its own."""

    view: View  # images, planes, rows, columns, and a pixel's elements with any gaps
    channels: range = range(1)  # which element each channel is, once a core has mirrored the row
    gap_bytes: int = 0  # after a pixel's last channel
    mirrored: bool = False  # the images are the view's with each row backwards
    owns_end: bool = True  # no other array sees the rest of the last word

    @staticmethod
    def of(nchw: View, *, owns_end: bool = True) -> "Images":
        (count, channels, height, width), size = nchw.shape, nchw.itemsize
        if mirrored := width > 1 and nchw.strides[3] < 0:
            nchw = nchw[..., ::-1]
        strides = [step * (n > 1) for n, step in zip(nchw.shape, nchw.strides, strict=True)]
        used_bytes = (channels - 1) * abs(strides[1]) + size
        gap_bytes = strides[3] - used_bytes if width > 1 else 0
        if not (0 <= gap_bytes <= MAX_GAP_BYTES and (strides[1] if channels > 1 else gap_bytes)):
            planes = nchw.restrided((*nchw.shape, 1), (*strides, size))
            return Images(planes, mirrored=mirrored, owns_end=owns_end)
        elements, step = (used_bytes + gap_bytes) // size, strides[1] // size or 1
        first = max(0, (1 - channels) * step)
        pixels = nchw.moved(nchw.buffer, -first * size).restrided(
            (count, 1, height, width, elements), (strides[0], 0, *strides[2:], size)
        )
        if mirrored:
            first, step = elements - 1 - first, -step
        order = range(first, first + channels * step, step)
        return Images(pixels, order, gap_bytes, mirrored, owns_end)

    @property
    def interleaved(self) -> bool:
        return self.view.shape[4] > 1

    @property
    def pixel_bytes(self) -> int:
        return self.view.shape[4] * self.view.itemsize

    @property
    def pitch_bytes(self) -> int:
        """Of a row with the gap after its last pixel, which need not be in memory."""
        return self.view.shape[3] * self.pixel_bytes

    @property
    def dense(self) -> bool:
        """Whether a pixel holds its channels in order, and nothing else."""
        return self.channels == range(self.view.shape[4])

    @property
    def has_rows(self) -> bool:
        """Whether a row's pixels are next to each other."""
        return self.view.shape[3] == 1 or self.view.strides[3] == self.pixel_bytes

    @property
    def rises(self) -> bool:
        """Whether it has rows, each of which lies after the one before."""
        span = self.pitch_bytes - self.gap_bytes
        for count, stride in zip(self.view.shape[2::-1], self.view.strides[2::-1], strict=True):
            if count > 1 and stride < span:
                return False
            span += (count - 1) * stride
        return self.has_rows

    def reading(self) -> Reading | None:
        """How the array reads the pixels in order, if the DMA rules allow it."""
        return read_rows(byte_runs(self.view), self.gap_bytes) if self.has_rows else None

    def writing(self) -> View | None:
        """The words that hold the pixels and no other byte, if the DMA rules allow it."""
        return write_words(self.view, self.owns_end) if self.dense and self.rises else None


def byte_runs(view: View) -> View:
    """The same bytes with as few axes as can be, of which the last is contiguous."""
    loops = merged([(view.itemsize, 1), *zip(view.shape[::-1], view.strides[::-1], strict=True)])
    shape, strides = zip(*loops[::-1], strict=True)
    return View(view.buffer, view.offset, shape, strides, U8)


def read_rows(rows: View, pad_bytes: int = 0) -> Reading | None:
    """For rows of bytes that end in so much padding, which is not read.

    The DMA steps over gaps where strides are whole words, and the core skips the other gaps.
    """
    stepped = [loop for loop in zip(rows.shape[:-1], rows.strides, strict=False) if loop[0] > 1]
    skipped = []
    row_bytes = span = used = rows.shape[-1] - pad_bytes
    while any(stride % WORD_BYTES for _, stride in stepped):
        count, stride = stepped.pop()
        if stride < span:
            return None
        skipped.append((count, stride))
        span, used = span + (count - 1) * stride, used * count
    lead = rows.offset % WORD_BYTES
    shape, strides = zip(*stepped, (words_for(lead + span), WORD_BYTES), strict=True)
    words = View(rows.buffer, rows.offset - lead, shape, strides, U32)
    # A core counts the bytes of its input, and those of the padded rows, in 32 bits.
    too_long = max(words.nbytes, rows.nbytes) > MAX_TENSOR_BYTES
    if too_long or span > _MAX_WASTE * used or not _is_quick(words):
        return None
    # The core's outermost loop never ends, as nothing after the last row is used.
    inner, middle, outer = [*skipped, *[(ENDLESS, shape[-1] * WORD_BYTES)] * 3][:3]
    return Reading(words, RowLayout(lead, row_bytes, pad_bytes, *inner, *middle, outer[1]))


def word_runs(view: View) -> View:
    """As `byte_runs`, for runs that start on words. Each is rounded up to whole words."""
    runs = byte_runs(view)
    shape, strides = (*runs.shape[:-1], words_for(runs.shape[-1])), (*runs.strides[:-1], WORD_BYTES)
    return View(view.buffer, view.offset, shape, strides, U32)


def write_words(view: View, owns_end: bool) -> View | None:
    """The DMA writes whole words only. One run may end inside a word that no other array sees."""
    words = word_runs(view)
    fits = words.nbytes == view.nbytes or (owns_end and words.ndim == 1)
    in_words = not math.gcd(words.offset, *words.strides) % WORD_BYTES
    return words if fits and in_words and _is_quick(words) else None


def can_step(stride_bytes: int) -> bool:
    return 0 < stride_bytes <= SHIM_TILE.max_stride_words * WORD_BYTES


def _is_quick(words: View) -> bool:
    """A stride that no descriptor can hold, such as a negative one, costs a transfer a step."""
    unrolled = [axis + 1 for axis, stride in enumerate(words.strides) if not can_step(stride)]
    affordable = min(words.nbytes // BYTES_WORTH_A_TRANSFER, _MANY_TRANSFERS)
    most = max(_FEW_TRANSFERS, affordable, words.nbytes // _LONG_TRANSFER_BYTES)
    return math.prod(words.shape[: max(unrolled, default=0)]) <= most
