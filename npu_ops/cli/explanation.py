"""What `explain` and `bench --explain` say of a call."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from npu_ops.bench.roofline import roofline_of
from npu_ops.cli.files import written_whole
from npu_ops.cli.times import DEFAULT_LOOPS, microseconds, parts
from npu_ops.devices import every_call_on, get_device
from npu_ops.hardware.chips import KIB, L1_BYTES, MEM_TILE_BYTES, PROGRAM_BYTES, Chip
from npu_ops.runtime.plan import Plan
from npu_ops.runtime.profiling import Profile, profile
from npu_ops.simulator.cost.breakdown import format_regions
from npu_ops.simulator.timing.probe import Probe, Probed
from npu_ops.toolchain.memory import memory_use

Facts = Iterator[tuple[str, str]]

NOTHING_TO_DO = "There is nothing for the array to do."


def explain_call(
    call: Callable[[], object], chip: Chip, loops: int = DEFAULT_LOOPS, timeline: Path | None = None
) -> str:
    """Make the call in a probe, whose matrix products are garbage, and say where its time goes."""
    probe = Probe(chip, get_device(f"sim:{chip.name}").memory, keeps_spans=timeline is not None)
    with every_call_on(probe), profile() as counts:
        call()
    if timeline:
        with written_whole(timeline) as draft:
            draft.write_text(probe.timeline(), encoding="utf-8")
    return explain_probed(probe.probed, counts, loops)


def explain_plans(plans: Sequence[Plan]) -> str:
    return "\n\n".join(_lines(_plan_facts(plan)) for plan in plans) or NOTHING_TO_DO


def explain_probed(probed: Sequence[Probed], counts: Profile, loops: int) -> str:
    if counts.modelled_us is None:
        return NOTHING_TO_DO
    sections = [_lines([*_plan_facts(each.plan), *_core_facts(each, loops)]) for each in probed]
    plans = [each.plan for each in probed]
    roofline = roofline_of(plans[0].program.chip, plans)
    rate = f"{roofline.traffic_bytes / counts.modelled_us / 1e3:.1f} GB/s"
    if roofline.operations:
        rate += f", {roofline.operations / counts.modelled_us / 1e6:.2f} TOPS"
    else:
        rate += f", {roofline.least_us / counts.modelled_us:.0%} of the roofline"
    whole = [
        ("modelled", f"{microseconds(counts.modelled_us)}: {rate}"),
        ("bound by", parts(counts.modelled_us, counts.busy_us)),
    ]
    return "\n\n".join([_lines(whole), *sections])


def _lines(facts: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{label:<13}{text}" for label, text in facts)


def _core_facts(probed: Probed, loops: int) -> Facts:
    yield "kernel code", f"about {probed.code_bytes / KIB:.1f} of {PROGRAM_BYTES // KIB} KiB"
    yield "switch to it", f"{microseconds(probed.switch_us)}, modelled, after another program"
    if probed.regions and loops:
        heading, *rows = format_regions(probed.regions).splitlines()
        yield "hot loops", heading
        yield from (("", row) for row in rows[:loops])


def _plan_facts(plan: Plan) -> Facts:
    program, schedules = plan.program, plan.schedules
    steps = plan.parts or [plan]
    yield "variant", ", ".join(sorted(plan.variants))
    for name, reason in dict.fromkeys(item for s in steps for item in s.choice.passed_over.items()):
        yield "passed over", f"{name} {reason}"
    yield "program", f"{program.name} on {program.chip.name}"
    yield from (("tiling", tiling) for tiling in dict.fromkeys(step.tiling for step in steps))
    yield "cores", f"{max((run.cores for run in schedules), default=0)} of {program.chip.cores}"
    used = memory_use(program)
    yield "core memory", f"{used.l1_bytes / KIB:.1f} of {L1_BYTES // KIB} KiB"
    yield "mem tile", f"{used.mem_tile_bytes / KIB:.1f} of {MEM_TILE_BYTES // KIB} KiB"
    transfers = sum(len(run.tasks) for run in schedules)
    yield "dispatches", f"{len(schedules)}, with {transfers:,} transfers"
    needed = plan.needed_read_bytes + plan.needed_write_bytes
    yield "DRAM bytes", f"{sum(run.dram_bytes for run in schedules):,}, where {needed:,} are needed"
