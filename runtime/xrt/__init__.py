"""The real NPU, through pyxrt."""

from npu_ops.hardware.errors import DeviceError
from npu_ops.runtime.detection import find_npu
from npu_ops.runtime.xrt.device import XrtDevice
from npu_ops.runtime.xrt.diagnosis import (
    OPEN_FIX,
    import_pyxrt,
    pinning_budget_bytes,
    prerequisites,
)
from npu_ops.runtime.xrt.stack import NpuStack


def open_npu() -> XrtDevice:
    """The machine's NPU, or an error that names each missing piece and its fix."""
    npu = find_npu()
    missing = [finding for finding in prerequisites(npu) if finding.fix]
    if npu is None:
        # Advice on limits would only distract the owner of a machine that has no NPU.
        missing = [finding for finding in missing if finding.subject != "locked memory"]
    if npu is None or missing:
        raise DeviceError(f"npu: {'; '.join(map(str, missing))}. `npu-ops doctor` says more")
    pyxrt = import_pyxrt()
    try:
        stack = NpuStack.open(pyxrt, npu)
    except RuntimeError as error:
        raise DeviceError(f"npu: XRT cannot open the NPU ({error}); {OPEN_FIX}") from error
    return XrtDevice(stack, pinning_budget_bytes())
