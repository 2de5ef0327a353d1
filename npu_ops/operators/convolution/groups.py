"""The groups of a convolution, whose weight has the shape (filters, channels, rows, columns)."""

import numpy as np

from npu_ops.hardware.formats import U8, Array
from npu_ops.hardware.views import Shape

# A product of fewer channels spends its time on commands, and one of more on zeros.
_FEWEST_CHANNELS, _MOST_CHANNELS = 64, 192


def is_depthwise(shape: Shape, groups: int) -> bool:
    return groups > 1 and shape[:2] == (groups, 1)


def groups_to_merge(shape: Shape, groups: int) -> int:
    """So many narrow groups are quicker as one, with weights of zero between them."""
    if is_depthwise(shape, groups) or not 0 < 2 * shape[1] <= _FEWEST_CHANNELS or not shape[0]:
        return 1
    counts = [n for n in range(1, _MOST_CHANNELS // shape[1] + 1) if groups % n == 0]
    return next((n for n in counts if n * shape[1] >= _FEWEST_CHANNELS), counts[-1])


def with_merged_groups(weight: Array, groups: int, merged: int) -> Array:
    """The multiplier reads uint8 as the int8 that is 128 less, so its zero is 128."""
    if merged == 1:
        return weight
    filters, channels, *window = weight.shape
    whole = np.full((filters, merged, channels, *window), 128 * (weight.dtype == U8), weight.dtype)
    each = np.arange(filters)
    whole[each, each // (filters // groups) % merged] = weight
    return whole.reshape(filters, merged * channels, *window)
