"""A worker's function is run once, and each thing that it does adds an op to the module."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.ir import SSAValue

    from npu_ops.toolchain.iron.mlir import ModuleWriter

writer: ContextVar[ModuleWriter] = ContextVar("module_writer")


@dataclass(frozen=True, eq=False)
class Value:
    """Something known only when the program runs, such as an acquired object or a loaded word."""

    ssa: SSAValue

    def __bool__(self) -> bool:
        raise TypeError("a value on the core cannot steer Python; use range_ or if_nonzero")


def range_(stop: int | Value) -> Iterator[None]:
    """A loop on the core. Its body is traced once."""
    with writer.get().loop(stop):
        yield


def if_nonzero(value: Value) -> AbstractContextManager[None]:
    """A branch on the core, for a `with` statement."""
    return writer.get().branch(value)
