"""Every operator's variants and array programs, found by looking in this package's folders."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from npu_ops import designs
from npu_ops.designs.variants import Variant
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import DType
from npu_ops.toolchain.program import ArrayProgram


@dataclass(frozen=True)
class Operator:
    """Each operator's folder has a `catalog` module that defines one of these as `OPERATOR`."""

    name: str
    commands: tuple[str, ...]  # the subcommands of `npu-ops run` that it serves
    variants: Sequence[Variant[Any]]
    dtypes: tuple[DType, ...]
    programs: Callable[[Chip, DType], Sequence[ArrayProgram]]  # all that an input type may need

    def all_programs(self, chip: Chip) -> list[ArrayProgram]:
        listed = (program for dtype in self.dtypes for program in self.programs(chip, dtype))
        return list(dict.fromkeys(listed))


def operators() -> list[Operator]:
    folders = (module.name for module in pkgutil.iter_modules(designs.__path__) if module.ispkg)
    return [
        importlib.import_module(f"{designs.__name__}.{name}.catalog").OPERATOR for name in folders
    ]


def all_programs(chip: Chip) -> list[ArrayProgram]:
    return [program for operator in operators() for program in operator.all_programs(chip)]
