"""The commands of norms and attention. `gemm/reduce.h`, `softmax.h` and `norm.h` run them."""

from typing import NamedTuple


class Reduce(NamedTuple):
    """Writes one f32 for each row: the sum of its first `values`, or their maximum."""

    target: int
    source: int
    rows: int
    values: int
    pitch: int
    maximum: bool


class Softmax(NamedTuple):
    """A step of attention's online softmax, for each panel of eight queries.

    It turns blocks of scores into slivers of bf16 weights, adds those to the totals, and rescales
    the results so far to match. With no keys, it divides the results by the totals.
    """

    scores: int
    weights: int  # a mask lies here at first
    results: int
    peaks: int  # a vector for each panel, with the greatest scores so far
    workspace: int
    panels: int
    key_blocks: int
    result_blocks: int
    pitch: int  # between a panel's slivers
    is_masked: bool


class Normalise(NamedTuple):
    """A layer norm of bf16 rows in place, or with one pass an RMS norm."""

    address: int
    weights: int
    biases: int
    rows: int
    vectors: int  # in a row
    passes: int
    inverse_length: int  # the sum of the two bf16 in its halves
    eps: int  # the bits of an f32


COMMANDS = Reduce, Softmax, Normalise
