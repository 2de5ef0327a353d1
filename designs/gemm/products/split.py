"""Splits a long K, so that a product with few results still has work for every core."""

import math
from collections.abc import Callable

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.epilogue.stages import epilogue_for
from npu_ops.designs.gemm.kernels import Kernel
from npu_ops.designs.gemm.products.spec import Packed, Product, is_transposed
from npu_ops.hardware.formats import DType
from npu_ops.hardware.sizes import ceildiv
from npu_ops.hardware.views import Shape, View

# A part is a multiple of this long, so that it starts on a word and on a step of any kernel.
_PART_MULTIPLE = 32
# A dot product's vectors are folded into this many rows.
_FOLD = 16

Allocate = Callable[[Shape, DType], View]


def split_k(kernel: Kernel, product: Product, count: int, empty: Allocate) -> list[list[Product]]:
    """The jobs of each step: products for about so many parts of K, and then their sum."""
    is_dot = math.prod(product.out.shape[-2:]) == 1 and isinstance(product.b, View)
    if is_dot and product.channels >= count * _FOLD * _PART_MULTIPLE:
        return _folded(kernel, product, count, empty)
    multiple = product.expansion.chunk if product.expansion else _PART_MULTIPLE
    length = max(1, product.channels // count // multiple) * multiple
    whole, rest = divmod(product.channels, length)
    partials = empty((whole + (rest > 0), *product.out.shape), kernel.sum_dtype)
    parts = [_parts(kernel, product, 0, length, partials[:whole])]
    if rest:
        parts.append(_parts(kernel, product, whole * length, rest, partials[whole:]))
    return [parts, [_sum_of(product, partials)]]


def _folded(kernel: Kernel, product: Product, count: int, empty: Allocate) -> list[list[Product]]:
    """One row would use an eighth of each block. So both vectors are cut into the rows of matrices.

    The diagonal of those matrices' product then holds the parts of the sum.
    """
    *leading, _, _, _ = shape = product.out.shape
    # One more row lets the diagonal run on, to the sum of the last few values.
    sums = empty((*leading, 1, _FOLD + 2, _FOLD), kernel.sum_dtype)
    steps = (_FOLD + 1) * sums.itemsize, *sums.strides
    diagonal = sums.restrided((_FOLD + 1, *shape), steps)
    square = _plain(kernel, product, sums[..., :_FOLD, :])._replace(across=Axis.identity(_FOLD))

    length = product.channels // (count * _FOLD * _PART_MULTIPLE) * _PART_MULTIPLE
    done = count * _FOLD * length
    short = (product.channels - done) // (_FOLD * _PART_MULTIPLE) * _PART_MULTIPLE
    partials = empty((count + (short > 0), *square.out.shape), kernel.sum_dtype)
    parts = []
    for first, depth, out in (0, length, partials[:count]), (done, short, partials[count:]):
        if depth:
            cut = _parts(kernel, square, first, _FOLD * depth, out)
            a, b = (_in_rows(each, depth) for each in cut[:2])
            parts.append(cut._replace(a=a, b=b, channels=depth))
    done += _FOLD * short
    if rest := product.channels - done:
        parts.append(_parts(kernel, product, done, rest, diagonal[_FOLD:]))
    return [parts, [_sum_of(square, partials)], [_sum_of(product, diagonal[: _FOLD + (rest > 0)])]]


def _plain(kernel: Kernel, product: Product, out: View) -> Product:
    epilogue = epilogue_for((), (), kernel.dtype, kernel.sum_dtype)
    return product._replace(out=out, epilogue=epilogue, operands=())


def _sum_of(product: Product, partials: View) -> Product:
    return product._replace(a=None, b=None, channels=1, partials=partials)


def _parts(kernel: Kernel, product: Product, first: int, depth: int, partials: View) -> Product:
    """As many parts of K as there are partial sums. They pass for the product's images."""

    def cut(operand: View | Packed | None) -> View | Packed:
        assert operand
        if isinstance(operand, View):
            return with_images(operand[..., first : first + depth], 3, depth * operand.strides[-1])
        start, count = (_entries(kernel, operand, length) for length in (first, depth))
        view = operand.view[..., start : start + count, :]
        return operand._replace(view=with_images(view, 4, count * view.strides[-2]))

    def with_images(view: View, own: int, stride: int) -> View:
        shape = (*view.shape[:-own], partials.shape[0], *view.shape[-own:])
        return view.restrided(shape, (*view.strides[:-own], stride, *view.strides[-own:]))

    out = with_images(partials[0], 3, partials.strides[0])
    return _plain(kernel, product, out)._replace(a=cut(product.a), b=cut(product.b), channels=depth)


def _entries(kernel: Kernel, operand: Packed, depth: int) -> int:
    """Along a packed operand's axis of steps, for so much of K."""
    if operand.expansion:
        return operand.expansion.entries(depth, kernel.step)
    return ceildiv(depth, kernel.step) * (1 if operand.converted else kernel.panel_slivers)


def _in_rows(vector: View | Packed | None, length: int) -> View:
    assert isinstance(vector, View) and not is_transposed(vector)
    shape, strides = vector.shape[:-2], vector.strides[:-2]
    return vector.restrided(
        (*shape, _FOLD, length), (*strides, length * vector.itemsize, vector.itemsize)
    )
