"""The commands of norms and attention. `gemm/reduce.h` runs them."""

from typing import NamedTuple


class Reduce(NamedTuple):
    """Writes one f32 for each row: the sum of its first `values`, or their maximum."""

    target: int
    source: int
    rows: int
    values: int
    pitch: int
    maximum: bool


COMMANDS = (Reduce,)
