"""A worker's function is run once, and each thing that it does adds an op to the module."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.ir import SSAValue

    from npu_ops.toolchain.iron.mlir import ModuleWriter

writer: ContextVar[ModuleWriter] = ContextVar("module_writer")


@dataclass(frozen=True, eq=False)
class Value:
    """Something known only on the core: an acquired object, a loaded word or a loop index."""

    ssa: SSAValue

    def __getitem__(self, index: int | Value) -> Value:
        return writer.get().load(self, index)

    def __bool__(self) -> bool:
        raise TypeError("a value on the core cannot steer Python; loop over it with range_")


def range_(stop: int | Value) -> Iterator[Value]:
    """A loop on the core. Its body is traced once."""
    with writer.get().loop(stop) as index:
        yield index
