"""The programs that conformance covers: every operator's, and the front end's samples."""

from npu_ops.designs.catalog import all_programs
from npu_ops.hardware.chips import CHIPS
from tests.toolchain.golden_files import label
from tests.toolchain.samples import samples

PROGRAMS = {
    label(program): program
    for chip in CHIPS.values()
    for program in (*samples(chip), *all_programs(chip))
}


def schedules(program):
    """No run at all, and then each known answer's."""
    return [None, *(answer.schedule for answer in program.known_answers())]
