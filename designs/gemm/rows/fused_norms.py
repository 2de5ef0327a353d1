"""Layer norm and RMS norm of bf16 rows, where the program has one command for them."""

from collections.abc import Sequence

import numpy as np

from npu_ops.designs.gemm.commands.control import Clear, Stream
from npu_ops.designs.gemm.commands.element_wise import Op
from npu_ops.designs.gemm.commands.lists import Commands, Span
from npu_ops.designs.gemm.commands.rows import Normalise
from npu_ops.designs.gemm.epilogue.instructions import float_bits
from npu_ops.designs.gemm.kernels import CORE_BYTES, Kernel
from npu_ops.designs.gemm.products.results import send
from npu_ops.designs.gemm.rows.norms import Kind, Norm, NormTiles
from npu_ops.hardware.chips import KIB, VECTOR_BYTES
from npu_ops.hardware.formats import BF16, F32
from npu_ops.hardware.sizes import ceildiv

# In a core. Turns are long enough to be worth their commands, and enough for DRAM to overlap them.
_LEAST_TURN_BYTES, _MOST_TURN_BYTES, _LEAST_TURNS = 3 * KIB, 12 * KIB, 4
_FUSED_VECTORS = range(3, _MOST_TURN_BYTES // VECTOR_BYTES + 1)
_BF16_ONES = 0x3F803F80


def norm_tiles(kernel: Kernel, norm: Norm) -> NormTiles:
    views = norm.x, *(view for _, view in norm.affine)
    is_narrow = norm.kind is not Kind.SOFTMAX and all(view.dtype == BF16 for view in views)
    is_fused = is_narrow and fuses(kernel, norm.x.shape[-1])
    return (_FusedTiles if is_fused else NormTiles)(kernel, norm)


def fuses(kernel: Kernel, length: int) -> bool:
    """Whether `Normalise` takes bf16 rows so long."""
    vectors, rest = divmod(length * BF16.itemsize, VECTOR_BYTES)
    return kernel.runs(Normalise) and not rest and vectors in _FUSED_VECTORS


def normalising(kind: Kind, places: Sequence[int], rows: int, length: int, eps: float) -> Normalise:
    """The places are those of the rows, which have no gaps, of the weights and of the biases."""
    high = float_bits(1 / length) & -0x10000
    low = np.array(1 / length - np.int32(high).view(F32), BF16).view(np.uint16)
    address, weights, biases = places
    sizes = rows, length * BF16.itemsize // VECTOR_BYTES, 1 + (kind is Kind.LAYER_NORM)
    return Normalise(address, weights, biases, *sizes, high + int(low), float_bits(eps))


class _FusedTiles(NormTiles):
    _value_cycles = 2.5

    def _lay_out(self, share: int) -> None:
        self._chunk = self._pitch = self._length
        size = self._length * BF16.itemsize
        turn = min(max(share * size // _LEAST_TURNS, _LEAST_TURN_BYTES), _MOST_TURN_BYTES)
        self._rows = ceildiv(share, ceildiv(share, max(turn // size, 1)))
        self._affine, self._x = [CORE_BYTES, CORE_BYTES + size], CORE_BYTES + 2 * size

    def _core(self, rows: int, turns: int, core: int) -> Commands:
        commands, norm, shares = Commands(self._address), self._norm, self._shares(rows)
        own, size, given = shares[core], self._length * BF16.itemsize, dict(norm.affine)
        for op, address, word in zip((Op.MUL, Op.ADD), self._affine, (_BF16_ONES, 0), strict=True):
            if op in given:
                commands.move(Stream.COLUMN, address, size)
            else:
                commands.add(Clear(address, size, word))
        with commands.loop(turns):
            if own:
                spans = [Span(rows * size, own.start * size, len(own) * size, 1)]
                commands.receive(Stream.COLUMN, self._x, spans)
                places = self._x, *self._affine
                commands.add(normalising(norm.kind, places, len(own), self._length, norm.eps))
            else:
                commands.skip(Stream.COLUMN, rows * size)
            send(commands, self._kernel, self._x, [len(each) * size for each in shares], core)
        return commands
