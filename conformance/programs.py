"""The programs that conformance covers: every operator's, and the front end's samples.

Hundreds of programs share a few designs, and differ only in how their cores are compiled. So the
slow tools see each design once, with the runs of all its programs.
"""

import json
from collections import defaultdict

from npu_ops.designs.catalog import operators
from npu_ops.hardware.chips import CHIPS
from npu_ops.hardware.schedule import Schedule, Transfer, Wait
from npu_ops.toolchain.cache import cached
from npu_ops.toolchain.emit import emit_mlir
from tests.toolchain.golden_files import label
from tests.toolchain.samples import samples


def _families():
    for chip in CHIPS.values():
        yield f"samples-{chip.name}", samples(chip)
        for operator in operators():
            yield f"{operator.name}-{chip.name}", operator.all_programs(chip)


FAMILIES = dict(_families())
PROGRAMS = {label(program): program for family in FAMILIES.values() for program in family}


def designs(family):
    """Its programs, in groups that have the same MLIR. All processes share one sorting."""

    def sort(folder):
        groups = defaultdict(list)
        for program in FAMILIES[family]:
            groups[emit_mlir(program)].append(label(program))
        (folder / "groups.json").write_text(json.dumps(list(groups.values())))

    groups = json.loads((cached("designs", [family], sort).folder / "groups.json").read_text())
    return [[PROGRAMS[name] for name in group] for group in groups]


def every_run(programs):
    """The transfers of all their known answers, end to end. Each run ends with none in flight."""
    runs = {}
    for program in programs:
        answers = program.known_answers()
        assert answers, f"{program.name} has no known answer"
        runs |= {answer.schedule.steps: answer.schedule for answer in answers}
    steps = []
    for run in runs:
        first = sum(isinstance(step, Transfer) for step in steps)
        steps += (
            step
            if isinstance(step, Transfer)
            else Wait(first + step.task, tuple(first + task for task in step.finished))
            for step in run
        )
    roomiest = max(runs.values(), key=lambda schedule: schedule.control_words)
    return Schedule.of(steps, roomiest.parameters, roomiest.scratch_words, roomiest.cores)


def schedules(programs):
    """No run at all, and then every run."""
    return None, every_run(programs)
