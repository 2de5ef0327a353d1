"""Whether this machine has an NPU, judged from its PCI devices and not from any driver."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from npu_ops.hardware.chips import NPU1, NPU2, Chip

PCI_DEVICES = Path("/sys/bus/pci/devices")

_AMD = 0x1022
# Device ids that the amdxdna driver binds. Later generations, which have no chip here, are left
# out, so that their owners get the simulator.
_CHIP_BY_DEVICE_ID = {0x1502: NPU1, 0x17F0: NPU2}


class PciNpu(NamedTuple):
    chip: Chip
    location: str  # the PCI address, or the registry's name for the device
    folder: Path | None  # in sysfs

    def attribute(self, name: str) -> str | None:
        """The text of a sysfs file of the device, if there is one."""
        try:
            return (self.folder / name).read_text().strip() if self.folder else None
        except OSError:
            return None


def find_npu() -> PciNpu | None:
    return next(_pci_npus(), None)


def has_npu() -> bool:
    return find_npu() is not None


if sys.platform == "win32":
    import winreg

    def _pci_npus() -> Iterator[PciNpu]:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SYSTEM\CurrentControlSet\Enum\PCI") as key:
            names = [winreg.EnumKey(key, index) for index in range(winreg.QueryInfoKey(key)[0])]
        for name in names:
            for device_id, chip in _CHIP_BY_DEVICE_ID.items():
                if name.upper().startswith(f"VEN_{_AMD:04X}&DEV_{device_id:04X}"):
                    yield PciNpu(chip, name, None)

else:

    def _pci_npus() -> Iterator[PciNpu]:
        for folder in sorted(PCI_DEVICES.glob("*")):
            # A device may be unplugged between the listing and the read.
            with contextlib.suppress(OSError):
                vendor, device_id = (
                    int((folder / name).read_text(), 16) for name in ("vendor", "device")
                )
                if vendor == _AMD and device_id in _CHIP_BY_DEVICE_ID:
                    yield PciNpu(_CHIP_BY_DEVICE_ID[device_id], folder.name, folder)
