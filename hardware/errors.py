"""What can fail other than a bad argument."""

from collections.abc import Iterator
from contextlib import contextmanager


class NpuError(Exception):
    """Base of every error that is not a bad argument."""


class BuildError(NpuError):
    """An array program could not be built or found."""


class DeviceError(NpuError):
    """The NPU is missing or unusable, or a run on it failed."""


class HardwareRuleError(NpuError):
    """A design, a schedule or a core broke a rule of the chip."""


@contextmanager
def naming_program(name: str) -> Iterator[None]:
    """Start the message of any broken rule with the array program's name."""
    try:
        yield
    except HardwareRuleError as error:
        raise HardwareRuleError(f"{name}: {error}") from None
