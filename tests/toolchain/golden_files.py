"""What the real tools gave for a few programs. `make golden` writes it."""

import hashlib
import re
from pathlib import Path

from npu_ops.designs.catalog import operators
from npu_ops.hardware.chips import CHIPS, NPU1
from tests.toolchain.samples import linked_sample, samples

FOLDER = Path(__file__).with_name("golden")
SUMMARIES = FOLDER / "programs.json"
# One module is kept whole, so that a drift in the front end shows as a diff.
WHOLE_PROGRAM = linked_sample(NPU1)
WHOLE_MODULE = FOLDER / "sample-linked.mlir"


def label(program):
    return f"{program.name}-{program.chip.name}"


def summarised_programs():
    """The samples and each operator's first program, on both chips."""
    for chip in CHIPS.values():
        yield from samples(chip)
        for operator in operators():
            yield operator.programs(chip, operator.dtypes[0])[0]


def plain_lines(mlir):
    """Without what the two printers do differently: spacing, value numbers and `: i64`."""
    names = {}
    renamed = re.sub(r"%\w+", lambda name: names.setdefault(name[0], f"%{len(names)}"), mlir)
    lines = re.sub(r"\^bb\d+", "^bb", renamed).replace(" ", "").replace(":i64", "").splitlines()
    return [line for line in lines if line]


def summary(mlir, l1_bytes, mem_tile_bytes):
    text = "\n".join(plain_lines(mlir))
    return {
        "mlir_sha256": hashlib.sha256(text.encode()).hexdigest()[:16],
        "l1_bytes": l1_bytes,
        "mem_tile_bytes": mem_tile_bytes,
    }
