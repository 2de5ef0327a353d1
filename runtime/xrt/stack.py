"""An open NPU: pyxrt, its handle to the device, and the versions of all that lies between."""

import json
import platform
import re
from typing import Any, NamedTuple

from npu_ops.hardware.chips import Chip
from npu_ops.runtime.detection import PciNpu


class NpuStack(NamedTuple):
    pyxrt: Any
    handle: Any
    chip: Chip
    versions: dict[str, str]  # whatever a result could depend on, beside the xclbin

    @classmethod
    def open(cls, pyxrt: Any, npu: PciNpu) -> "NpuStack":
        # By address where there is one, as XRT also numbers FPGA cards.
        handle = pyxrt.device(npu.location if npu.folder else 0)
        host = json.loads(handle.get_info(pyxrt.xrt_info_device.host))
        versions = {
            "device": handle.get_info(pyxrt.xrt_info_device.name),
            "firmware": npu.attribute("fw_version") or "unknown",
            "driver": npu.attribute("driver/module/version") or "unknown",
            "driver source": npu.attribute("driver/module/srcversion") or "unknown",
            "kernel": platform.release(),
            "xrt": host.get("version", "unknown"),
        }
        return cls(pyxrt, handle, npu.chip, versions)

    def power_mode(self) -> str:
        try:
            report = self.handle.get_info(self.pyxrt.xrt_info_device.platform)
        except RuntimeError as error:
            # The report takes many queries, and an older driver lacks some.
            return f"unknown ({error})"
        found = re.search(r'"power_mode":\s*"(.*?)"', report)
        return found[1] if found else "unknown"
