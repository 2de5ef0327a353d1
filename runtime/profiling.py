"""`npu.profile()`: counts of what the calls inside it did."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

# What modelled_us charges for host_bytes: 10 GB/s, assumed, about one thread's strided copy.
HOST_BYTES_PER_US = 10_000


@dataclass
class Profile:
    timed: bool = True
    devices: set[str] = field(default_factory=set)
    variants: set[str] = field(default_factory=set)
    programs: set[str] = field(default_factory=set)
    dispatches: int = 0
    builds: int = 0
    context_switches: int = 0
    cores: int = 0
    dram_bytes: int = 0
    copied_bytes: int = 0
    host_bytes: int = 0
    # What any implementation of the calls must move and multiply, which gives their roofline.
    needed_read_bytes: int = 0
    needed_write_bytes: int = 0
    multiply_adds: int = 0
    modelled_us: float | None = None
    # Modelled cache flushes around modelled runs. They are the host's, and not in modelled_us.
    sync_us: float = 0.0
    measured_us: float | None = None
    dispatch_us: float = field(default=0, repr=False, compare=False)  # on the host's clock
    # How long each part of the machine is busy in modelled_us. docs/cost-model.md names them.
    busy_us: dict[str, float] = field(default_factory=dict)

    @property
    def bound(self) -> str | None:
        """What takes most of modelled_us."""
        return max(self.busy_us, key=self.busy_us.__getitem__, default=None)

    def add_modelled(self, total_us: float, busy_us: Mapping[str, float]) -> None:
        if self.modelled_us is None:
            # Only now is it known that the host's work so far was for a modelled run.
            self.modelled_us = self.busy_us["host"] = self.host_bytes / HOST_BYTES_PER_US
        self.modelled_us += total_us
        for part, part_us in busy_us.items():
            self.busy_us[part] = self.busy_us.get(part, 0.0) + part_us


_open: ContextVar[tuple[Profile, ...]] = ContextVar("open_profiles", default=())
open_profiles = _open.get


@contextmanager
def profile(*, timed: bool = True) -> Iterator[Profile]:
    """Add up the calls that this thread makes inside the block. Blocks may nest.

    With `timed=False` the simulator counts but does not model time, which is faster.
    """
    counts = Profile(timed)
    token = _open.set((*_open.get(), counts))
    try:
        yield counts
    finally:
        _open.reset(token)


def count_copy(byte_count: int) -> None:
    """A plain copy into or out of a device buffer."""
    for counts in open_profiles():
        counts.copied_bytes += byte_count


def count_host_work(byte_count: int) -> None:
    """Any other work that the host does on tensor data."""
    for counts in open_profiles():
        counts.host_bytes += byte_count
        if counts.modelled_us is not None:
            host_us = byte_count / HOST_BYTES_PER_US
            counts.add_modelled(host_us, {"host": host_us})
