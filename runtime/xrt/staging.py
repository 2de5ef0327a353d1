"""Stand-in buffers for the few operands that a run cannot use where they are."""

from collections.abc import Collection, Sequence
from threading import active_count

import numpy as np
from numpy.lib.array_utils import byte_bounds

from npu_ops.hardware.formats import Array
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.runtime.buffers import Region
from npu_ops.runtime.profiling import count_copy
from npu_ops.runtime.xrt.memory import PinnedBlock, PinnedMemory

CACHE_LINE_BYTES = 64


def needs_staging(
    operands: Sequence[Array], regions: Sequence[Region], written: Collection[int]
) -> list[int]:
    return [
        index
        for index, region in enumerate(regions)
        if type(region.block) is not PinnedBlock
        or (index in written and _may_be_overwritten(operands[index], region))
    ]


def _may_be_overwritten(operand: Array, region: Region) -> bool:
    """Whether another thread could dirty a cache line of this result while the array writes it.

    The NPU does not snoop the CPU's caches. A store to a neighbouring byte would later write the
    whole stale line back, over the result.
    """
    if operand.nbytes == region.block.used_bytes or active_count() == 1:
        return False
    start = region.first_word * WORD_BYTES + region.lead_bytes
    end = start + operand.nbytes
    ends_alone = end % CACHE_LINE_BYTES == 0 or end == region.block.used_bytes
    return not (operand.flags.c_contiguous and start % CACHE_LINE_BYTES == 0 and ends_alone)


def stage(memory: PinnedMemory, region: Region) -> Region:
    """A pinned copy of the region's words."""
    first_byte = region.first_word * WORD_BYTES
    source = np.asarray(region.block)[first_byte : first_byte + region.words * WORD_BYTES]
    block = memory.pinned(source.nbytes)
    np.copyto(np.asarray(block), source)
    count_copy(source.nbytes)
    return region._replace(block=block, first_word=0)


def unstage(staged: Region, operand: Array) -> None:
    """Copy the operand's own elements back, and no byte between them."""
    offset = staged.lead_bytes + operand.ctypes.data - byte_bounds(operand)[0]
    source = np.asarray(staged.block).data
    np.copyto(operand, np.ndarray(operand.shape, operand.dtype, source, offset, operand.strides))
    count_copy(operand.nbytes)
