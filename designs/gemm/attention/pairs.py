"""For a few queries, a pair of cores shares out the keys. The lower then merges both results."""

from npu_ops.designs.gemm.attention.block_layout import WORKSPACE_BLOCKS
from npu_ops.designs.gemm.commands.control import Copy, Stream
from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.commands.lists import Commands
from npu_ops.designs.gemm.commands.rows import Softmax
from npu_ops.designs.gemm.epilogue.instructions import float_bits
from npu_ops.designs.gemm.kernels import BLOCK_BYTES, BLOCK_SIDE, Kernel
from npu_ops.designs.gemm.rows.commands import Constant, Elements, Tile
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.hardware.formats import BF16
from npu_ops.hardware.sizes import WORD_BYTES, round_up

# Peaks count quarters of an exponent. A share whose peak is this much lower has no effect.
_WIDEST_GAP, _EXPONENT_SHIFT = 25.0, 25


def half_of(kernel: Kernel, keys: range, core: int) -> range:
    first = round_up(len(keys), 2 * kernel.least_columns) // 2
    return keys[first:] if core else keys[:first]


def hand_down(commands: Commands, kernel: Kernel, softmax: Softmax, core: int) -> None:
    """The upper core's peaks, totals and results become those of a second panel in the lower."""
    totals = softmax.workspace + WORKSPACE_BLOCKS * BLOCK_BYTES
    sizes = VECTOR_BYTES, BLOCK_BYTES, softmax.result_blocks * BLOCK_BYTES
    for address, size in zip((softmax.peaks, totals, softmax.results), sizes, strict=True):
        padding = -sum(sizes) % kernel.result_bytes * (address == softmax.results)
        stream, place = (Stream.RESULT, address) if core else (Stream.ABOVE, address + size)
        commands.move(stream, place, size, after=padding)


def merge(commands: Commands, softmax: Softmax) -> None:
    """Each panel is divided by the sum of both totals, as its own peak scales them."""
    totals = softmax.workspace + WORKSPACE_BLOCKS * BLOCK_BYTES
    elements, lower, upper = Elements(commands, BF16), softmax.peaks, softmax.peaks + VECTOR_BYTES
    gaps, ratios = softmax.scores, softmax.scores + 4 * BLOCK_BYTES
    elements.map(Op.SUB, gaps, upper, lower)
    elements.map(Op.SUB, gaps + VECTOR_BYTES, lower, upper)
    elements.map(Op.MAX, gaps, gaps, Constant.of(-_WIDEST_GAP))
    elements.map(Op.MIN, gaps, gaps, Constant.of(_WIDEST_GAP))
    elements.map(Op.TO_FIXED, gaps, gaps, shift=_EXPONENT_SHIFT)
    elements.map(Op.INTEGER_SUB, gaps, gaps, Constant(-float_bits(1.0)))
    # A vector holds its eight numbers twice, so those of both panels meet in the middle.
    rows = Tile(commands, BF16, 2 * BLOCK_SIDE, BLOCK_SIDE, BLOCK_SIDE)
    rows.spread(ratios, gaps + BLOCK_SIDE * WORD_BYTES)
    commands.add(Copy(totals + 2 * BLOCK_BYTES, totals, 1, BLOCK_BYTES, 0))
    rows.map(Op.MUL, ratios, ratios, totals + BLOCK_BYTES)
    rows.map(Op.ADD, totals, totals, ratios)
    commands.add(softmax._replace(panels=2))
    size = softmax.result_blocks * BLOCK_BYTES
    results = Elements(commands, BF16, size // WORD_BYTES)
    results.map(Op.ADD, softmax.results, softmax.results, softmax.results + size)
