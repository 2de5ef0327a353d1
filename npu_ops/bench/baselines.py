"""Other people's designs for the same work, put through the same cost model."""

import json
from pathlib import Path

from npu_ops.hardware.chips import Chip
from npu_ops.simulator.foreign import ForeignDesign, Kernels


def baseline_us(folder: Path, chip: Chip, workload: str) -> float | None:
    """The sum over the workload's designs, with no charge for switching between them."""
    designs = sorted((folder / chip.name / workload).glob("*.mlir"))
    return sum(_modelled_us(design, chip) for design in designs) if designs else None


def _modelled_us(path: Path, chip: Chip) -> float:
    design = ForeignDesign(str(path), path.read_text(encoding="utf-8", errors="replace"))
    if design.chip != chip:
        raise ValueError(f"bench: {path} is a design for {design.chip.name}, not {chip.name}")
    return design.time(None, _kernels(path.with_suffix(".json"))).total_us


def _kernels(path: Path) -> Kernels:
    try:
        given = Kernels(**json.loads(path.read_bytes()))
        return Kernels(
            [path.parent / source for source in given.sources],
            dict(given.defines),
            [path.parent / folder for folder in given.include_folders],
        )
    except (TypeError, ValueError) as error:
        fields = ", ".join(Kernels._fields)
        raise ValueError(f"bench: {path} must be a JSON object of {fields}: {error}") from None
