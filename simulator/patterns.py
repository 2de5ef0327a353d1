"""Which address patterns a DMA descriptor can express."""

import math
from collections.abc import Sequence

from npu_ops.hardware.dma import MAX_ITERATIONS, SHIM_TILE, Pattern, TileLimits, linear
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.sizes import WORD_BYTES

_Dimensions = Sequence[tuple[int, int]]  # size and stride, outermost first

# mlir-aie 1.4 refuses a longer dimension in a FIFO's layout transform, whatever the tile could do.
_MAX_TRANSFORM_ELEMENTS = 512
_PATTERN_DIMENSIONS = 4


class IllegalPatternError(HardwareRuleError):
    """Its message is the rule alone."""

    def of(self, owner: object) -> HardwareRuleError:
        return HardwareRuleError(f"{owner} has a pattern that the DMA cannot do: {self}")


def pattern_in_words(offset: int, dimensions: _Dimensions, element_bytes: int) -> Pattern:
    """The words behind a pattern of elements. mlir-aie would round down what this refuses."""

    def words(elements: int, what: str) -> int:
        if elements * element_bytes % WORD_BYTES:
            raise IllegalPatternError(
                f"{what} is {elements * element_bytes} bytes, and a DMA moves whole words"
            )
        return elements * element_bytes // WORD_BYTES

    *outer, (run, step) = dimensions
    if step == 1 or run == 1:
        innermost = words(run, "the innermost run"), 1
    elif element_bytes == WORD_BYTES:
        innermost = run, step
    else:
        raise IllegalPatternError(
            f"elements of {element_bytes} bytes need an innermost stride of 1"
        )
    loops = [(size, words(stride, "a stride") if size > 1 else 0) for size, stride in outer]
    unused = [(1, 0)] * (_PATTERN_DIMENSIONS - len(dimensions))
    sizes, strides = zip(*unused, *loops, innermost, strict=True)
    return Pattern(words(offset, "the offset"), sizes, strides)


def check_shim_pattern(pattern: Pattern) -> None:
    offset, (iterations, planes, rows, run), (hop, plane_step, row_step, step) = pattern
    if offset < 0 or min(pattern.sizes) < 1:
        raise IllegalPatternError("an offset is negative or a size is not positive")
    if iterations > MAX_ITERATIONS:
        raise IllegalPatternError(f"it iterates {iterations} times, past {MAX_ITERATIONS}")
    if iterations > 1 and hop != 0:
        _check_stride(hop, SHIM_TILE)
    _check_length(planes * rows * run, SHIM_TILE)
    is_linear = (
        (run == 1 or step == 1)
        and (rows == 1 or row_step == run)
        and (planes == 1 or plane_step == rows * run)
    )
    if not is_linear:
        _check_dimensions([(planes, plane_step), (rows, row_step), (run, step)], SHIM_TILE)


def tile_pattern(
    limits: TileLimits, offset: int, length: int, dimensions: _Dimensions, element_bytes: int
) -> Pattern:
    """The pattern of one descriptor of a FIFO. Offset and length count elements."""
    whole = pattern_in_words(offset, [(length, 1)], element_bytes)
    _check_length(whole.words, limits)
    if not dimensions:
        return linear(whole.offset, whole.words)
    if len(dimensions) > limits.dimensions:
        raise IllegalPatternError(
            f"it has {len(dimensions)} dimensions, and a {limits.kind} has {limits.dimensions}"
        )
    if (longest := max(size for size, _ in dimensions)) > _MAX_TRANSFORM_ELEMENTS:
        raise IllegalPatternError(
            f"a dimension has {longest} elements, and mlir-aie allows {_MAX_TRANSFORM_ELEMENTS}"
        )
    pattern = pattern_in_words(offset, _fitted(dimensions, length, limits), element_bytes)
    _check_dimensions(
        list(zip(pattern.sizes, pattern.strides, strict=True))[-limits.dimensions :], limits
    )
    return pattern


def _fitted(dimensions: _Dimensions, length: int, limits: TileLimits) -> _Dimensions:
    """The length alone ends a transfer, as a tile's last dimension has no wrap field."""
    (size, stride), *inner = dimensions
    inner_length = math.prod(size for size, _ in inner)
    runs_on = len(dimensions) == limits.dimensions
    if inner_length == 0 or length % inner_length or (length > size * inner_length and not runs_on):
        raise IllegalPatternError(
            f"its dimensions visit {size * inner_length} elements of a transfer of {length}"
        )
    return [(length // inner_length, stride), *inner]


def _check_dimensions(dimensions: _Dimensions, limits: TileLimits) -> None:
    for axis, (size, stride) in enumerate(dimensions):
        if size > 1:
            _check_stride(stride, limits)
        if axis > 0 and size > limits.max_wrap:
            raise IllegalPatternError(
                f"a dimension has {size} steps, and a {limits.kind} wraps at {limits.max_wrap}"
            )


def _check_stride(words: int, limits: TileLimits) -> None:
    if not 1 <= words <= limits.max_stride_words:
        raise IllegalPatternError(
            f"a stride is {words} words, and a {limits.kind} takes 1 to {limits.max_stride_words}"
        )


def _check_length(words: int, limits: TileLimits) -> None:
    if not 1 <= words <= limits.max_length_words:
        raise IllegalPatternError(
            f"it moves {words} words, and a descriptor of a {limits.kind} moves 1 to "
            f"{limits.max_length_words}"
        )
