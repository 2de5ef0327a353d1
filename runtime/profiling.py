"""`npu.profile()`: counts of what the calls inside it did."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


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
    modelled_us: float | None = None
    measured_us: float | None = None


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
