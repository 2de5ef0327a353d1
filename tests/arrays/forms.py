"""The ways in which an array may lie in memory, each amid guard bytes."""

from typing import NamedTuple

import numpy as np

import npu_ops as npu

GUARD = 0xA5
MARGIN_BYTES = 64


class Form(NamedTuple):
    step: int = 1  # along every axis
    order: str = "C"
    lead_bytes: int = 0
    swapped: bool = False


FORMS = {
    "plain": Form(),
    "Fortran order": Form(order="F"),
    "negative strides": Form(step=-1),
    "gaps": Form(step=2),
    "gaps, backwards, in Fortran order": Form(step=-3, order="F"),
    "starting inside a word": Form(lead_bytes=2),
    "unaligned": Form(lead_bytes=1),
    "byte-swapped": Form(swapped=True),
}


def guarded_bytes(count, device):
    """In a device buffer, or with no device in ordinary memory."""
    size = count + 2 * MARGIN_BYTES
    memory = npu.empty(size, np.uint8, device=device) if device else np.empty(size, np.uint8)
    memory.fill(GUARD)
    return memory


def view_in(memory, like, form):
    dtype = like.dtype.newbyteorder() if form.swapped else like.dtype
    shape = [size * abs(form.step) for size in like.shape]
    whole = np.ndarray(shape, dtype, memory, MARGIN_BYTES + form.lead_bytes, order=form.order)
    return whole[(slice(None, None, form.step),) * like.ndim]


def laid_out(values, form, device):
    """The memory, and a view of it that holds the values."""
    memory = guarded_bytes(values.nbytes * abs(form.step) ** values.ndim, device)
    view = view_in(memory, values, form)
    view[...] = values
    return memory, view
