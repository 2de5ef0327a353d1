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
    """A context manager that adds up the calls which this thread makes inside it. It may nest.

    Parameters
    ----------
    timed
        Whether the simulator models time. Without that it only counts, which is quicker.

    Yields
    ------
    Profile
        The counts so far, such as `dispatches`, `copied_bytes` and `modelled_us`.

    Examples
    --------
    >>> with npu.profile(timed=False) as counts:
    ...     y = npu.max_pool2d(np.ones((1, 4, 4), np.float32), 2)
    >>> counts.dispatches, counts.copied_bytes
    (1, 64)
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
