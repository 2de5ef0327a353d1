"""Chooses one family of matrix programs for a graph, so that no context switch parts its steps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from npu_ops.designs.gemm.epilogue.stages import Stage
from npu_ops.designs.gemm.kernels import Family
from npu_ops.hardware.formats import BF16, DType
from npu_ops.pipeline.lowering import Operation

_FEW_ROWS = 4
# Up to here a prompt loses less on its tokens' program than two context switches would take.
_SHORT_PROMPT_ROWS = 128


@dataclass(frozen=True)
class MatrixOperation(Operation):
    """Work that the matrix program can do."""

    # It runs on any family, but is quicker on this one.
    prefers: ClassVar[Family | None] = None
    graph_family: Family | None = field(default=None, kw_only=True)

    @property
    def needs(self) -> Family | None:
        """The only family that has its commands."""
        return None

    @property
    def rows(self) -> int:
        """That it multiplies by a packed weight or by keys, and 0 if it does neither."""
        return 0

    @property
    def token_rows(self) -> int:
        """That each later token will have, if it writes a KV cache, and otherwise 0."""
        return 0

    @property
    def line_axis(self) -> int | None:
        """It can write any `out` that has whole words along this axis, if there is one."""
        return None

    def followed_by(self, stages: tuple[Stage, ...], dtype: DType) -> Operation | None:
        """The same, with its 8-bit result requantised by these stages."""
        return None

    @property
    def family(self) -> Family:
        return self.needs or self.graph_family or family_of([self])

    def among(self, operations: Sequence[Operation]) -> Operation:
        return self._in_family_of(operations)

    def _in_family_of(self, operations: Sequence[Operation]) -> Self:
        return replace(self, graph_family=family_of(operations))


def family_of(operations: Iterable[Operation]) -> Family:
    """Needs count before preferences. A transformer's first layers may be convolutions."""
    members = [each for each in operations if isinstance(each, MatrixOperation)]
    if needs := [each.needs for each in members if each.needs]:
        # The other steps lie mostly between those with the commoner need.
        return max(Family.VISION, Family.DECODING, key=needs.count)
    # The other families' quicker commands are for bf16, so other types need never switch.
    if not any(getattr(each, "dtype", None) == BF16 for each in members):
        return Family.VISION
    if {each.prefers for each in members} - {None} == {Family.VISION}:
        return Family.VISION
    most_rows = max((each.rows for each in members), default=0)
    precedes_decoding = any(0 < each.token_rows <= _FEW_ROWS for each in members)
    limit = _SHORT_PROMPT_ROWS if precedes_decoding else _FEW_ROWS
    return Family.DECODING if 0 < most_rows <= limit else Family.LANGUAGE
