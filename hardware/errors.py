"""What can fail other than a bad argument."""


class NpuError(Exception):
    """Base of every error that is not a bad argument."""


class BuildError(NpuError):
    """An array program could not be built or found."""


class DeviceError(NpuError):
    """The NPU is missing or unusable, or a run on it failed."""


class HardwareRuleError(NpuError):
    """A design, a schedule or a core broke a rule of the chip."""
