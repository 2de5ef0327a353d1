"""The rates that the engine's stopwatch plays a run at, and what it reports."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from npu_ops.hardware.chips import Chip
from npu_ops.simulator.cost import constants
from npu_ops.simulator.netlist import Netlist


class Rates(NamedTuple):
    """In cycles of the array's clock. The engine reads it field by field."""

    read_bytes_per_cycle: float
    write_bytes_per_cycle: float
    both_bytes_per_cycle: float
    channel_bytes_per_cycle: float
    run_loss_bytes: float
    partial_write_bytes: float
    read_page_miss_cycles: float
    write_page_miss_cycles: float
    cached_pages: float
    stream_words_per_cycle: float
    shim_words_per_cycle: float
    descriptor_cycles: float
    idle_fill_cycles: float
    idle_drain_cycles: float
    queued_task_cycles: float
    start_cycles: float
    token_cycles: float
    await_cycles: float
    parameter_cycles: float
    most_spans: int

    def packed(self) -> bytes:
        return array("d", self).tobytes()


def rates_of(chip: Chip, most_spans: int = 0) -> Rates:
    shape = constants.ARRAYS[chip]
    clock_ghz = shape.clock_ghz
    return Rates(
        shape.read_gb_s / clock_ghz,
        shape.write_gb_s / clock_ghz,
        shape.both_gb_s / clock_ghz,
        constants.DRAM_CHANNEL_GB_S / clock_ghz,
        shape.run_loss_bytes,
        constants.PARTIAL_WRITE_BYTES,
        constants.READ_PAGE_MISS_NS * clock_ghz,
        constants.WRITE_PAGE_MISS_NS * clock_ghz,
        constants.CACHED_PAGES,
        shape.stream_words_per_cycle,
        shape.stream_words_per_cycle * constants.SHIM_EFFICIENCY,
        constants.DESCRIPTOR_CYCLES,
        constants.IDLE_TASK_CYCLES + constants.FILL_START_CYCLES,
        constants.IDLE_TASK_CYCLES + constants.DRAIN_START_CYCLES,
        constants.QUEUED_TASK_CYCLES,
        shape.start_ns * clock_ghz,
        shape.token_ns * clock_ghz,
        shape.await_ns * clock_ghz,
        constants.PARAMETER_NS * clock_ghz,
        most_spans,
    )


def dram_us(chip: Chip, read_bytes: float, write_bytes: float) -> float:
    """The least time in which DRAM moves so much."""
    shape = constants.ARRAYS[chip]
    both_ns = (read_bytes + write_bytes) / shape.both_gb_s
    return max(read_bytes / shape.read_gb_s, write_bytes / shape.write_gb_s, both_ns) / 1000


class Layout(NamedTuple):
    """What a report needs to know of a program."""

    cores: list[str]
    streams: list[str]
    locks: int

    @property
    def switch_us(self) -> float:
        return constants.SWITCH_US + constants.SWITCH_US_PER_LOCK * self.locks


def layout_of(netlist: Netlist) -> Layout:
    channels = [channel.name for channel in netlist.tile_channels]
    channels += [channel.name for channel in netlist.shim_channels]
    return Layout(
        [core.name for core in netlist.cores],
        [channels[source] for source, *_ in netlist.streams],
        # mlir-aie gives each FIFO's end on a shim two locks, which the engine does without.
        len(netlist.locks) + 2 * len(netlist.shim_channels),
    )


class Span(NamedTuple):
    group: str
    track: str
    start_us: float  # from the run's first instruction
    end_us: float


class RunTiming(NamedTuple):
    lead_us: float  # a context switch, and the fixed cost of a run
    array_us: float
    busy_us: dict[str, float]  # as runtime.profiling.Profile has it
    spans: list[Span]

    @property
    def total_us(self) -> float:
        return self.lead_us + self.array_us


def read_timing(
    chip: Chip, layout: Layout, report: Sequence[float], switched: bool = False
) -> RunTiming:
    shape = constants.ARRAYS[chip]
    cycles_per_us = 1000 * shape.clock_ghz
    tracks = [("sequencer", "instructions")]
    tracks += [("cores", name) for name in layout.cores]
    tracks += [("streams", name) for name in layout.streams]
    first_span = 5 + 2 * len(tracks)
    array_us, wanted, in_lines, in_channels, dram, *times = (
        cycles / cycles_per_us for cycles in report[:first_span]
    )
    (issuing, _), *others = zip(times[::2], times[1::2], strict=True)
    cores, streams = others[: len(layout.cores)], others[len(layout.cores) :]
    moving, gaps = max(streams, key=sum, default=(0, 0))

    lead = {"dispatch": shape.empty_run_us, "context switch": switched * layout.switch_us}
    at_once = {
        "DRAM": dram,
        # A core may have begun on what the next run needs.
        "cores": min(array_us, max((busy for busy, _ in cores), default=0)),
        "streams": moving + gaps,
        "instructions": issuing,
    }
    details = {
        "short runs": in_lines - wanted,
        "aliased channels": in_channels - in_lines,
        "page misses": dram - in_channels,
        "task gaps": gaps,
        "waiting": max(0, array_us - max(at_once.values())),
    }
    numbers = report[first_span:]
    spans = [
        Span(*tracks[int(track)], start / cycles_per_us, end / cycles_per_us)
        for track, start, end in zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True)
    ]
    return RunTiming(sum(lead.values()), array_us, lead | at_once | details, spans)
