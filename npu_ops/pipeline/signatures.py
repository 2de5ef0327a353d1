"""Describes a call's arrays by all that its plans depend on, which is the key to the cache."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from npu_ops.hardware.formats import Array, DType
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.hardware.views import Shape, View
from npu_ops.pipeline.arenas import MOST_ARENAS, Arena, Holds, Place
from npu_ops.pipeline.lowering import Buffer
from npu_ops.runtime.buffers import Memory

# An array's shape, strides and dtype. Then, for one on the device, the bytes before it in its first
# word, and whether no other array sees the rest of its last word. It is made for every call, so it
# is a plain tuple.
Layout: TypeAlias = tuple[Shape, Shape, DType, int | None, bool]


class Signature(NamedTuple):
    layouts: tuple[Layout, ...]
    # An array that overlaps a written one, the first of their group, and how far apart they start.
    aliases: tuple[tuple[int, int, int], ...] = ()
    # A packed weight, the first weight in its arena, and the weight's offset there.
    weights: tuple[tuple[int, int, int], ...] = ()


class Inputs(NamedTuple):
    views: list[View]
    buffers: list[Buffer]  # one for each array. An alias leaves its own unused
    places: dict[int, Place]


def layout_of(memory: Memory, array: Array) -> Layout:
    if region := memory.locate(array):
        owns_end = not region.foreign_tail_bytes
        return array.shape, array.strides, array.dtype, region.lead_bytes, owns_end
    return array.shape, array.strides, array.dtype, None, False


def aliases_of(
    arrays: Sequence[Array], written: Collection[int]
) -> tuple[tuple[int, int, int], ...]:
    """Arrays that are only read may overlap as they like, so only the written ones are compared."""
    groups = alone = list(range(len(arrays)))
    for target in written:
        for index, array in enumerate(arrays):
            if groups[index] != groups[target] and np.may_share_memory(array, arrays[target]):
                first, second = sorted((groups[index], groups[target]))
                groups = [first if group == second else group for group in groups]
    if groups is alone:
        return ()
    return tuple(
        (index, first, arrays[index].ctypes.data - arrays[first].ctypes.data)
        for index, first in enumerate(groups)
        if first != index
    )


def shares_arenas(step_count: int, input_count: int) -> bool:
    """Whether runs reach packed weights through their arenas, which puts their offsets in the key.

    A lone step with a buffer for each operand does not, so that layers of one shape share a plan.
    """
    return step_count > 1 or input_count >= MOST_ARENAS


def weights_of(memory: Memory, arrays: Sequence[Array | None]) -> tuple[tuple[int, int, int], ...]:
    firsts: dict[object, int] = {}
    return tuple(
        (index, firsts.setdefault(region.block, index), region.first_word * WORD_BYTES)
        for index, array in enumerate(arrays)
        if array is not None and (region := memory.locate(array)) and not region.block.synced
    )


def inputs_of(signature: Signature) -> Inputs:
    views, buffers = [], []
    for index, (shape, strides, dtype, lead_bytes, owns_end) in enumerate(signature.layouts):
        view = View(index, 0, shape, strides, dtype)
        views.append(view := view.moved(index, (lead_bytes or 0) - view.bounds[0]))
        buffers.append(Buffer(view.bounds[1], lead_bytes is not None, owns_end))

    groups: dict[int, list[int]] = {}
    for index, first, distance in signature.aliases:
        groups.setdefault(first, [first]).append(index)
        offset = views[first].offset + distance
        views[index] = views[index].moved(first, offset - views[index].offset)
    for first, members in groups.items():
        # The group's buffer starts where that of its lowest array would.
        lowest = min(members, key=lambda index: views[index].bounds[0])
        highest = max(members, key=lambda index: views[index].bounds[1])
        shift = (signature.layouts[lowest][3] or 0) - views[lowest].bounds[0]
        for index in members:
            views[index] = views[index].moved(first, shift)
        on_device = all(buffers[index].on_device for index in members)
        buffers[first] = Buffer(views[highest].bounds[1], on_device, buffers[highest].owns_end)

    places = {index: Place(Arena(Holds.INPUT, index), 0) for index in range(len(views))}
    for index, first, offset in signature.weights:
        places[index] = Place(Arena(Holds.WEIGHTS, first), offset)
    return Inputs(views, buffers, places)
