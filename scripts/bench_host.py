"""The host's share of a call, beside its targets: python scripts/bench_host.py [pooling] [gemm]

Calls go through the real XRT device class, over a pyxrt that does nothing. So the figures leave out
the run, its syncs and pyxrt's own cost. Times are CPU times. The comparison with aiecc needs the
real mlir-aie, set up as for `make conformance`. Memory is read as Linux reports it.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np

import npu_ops as npu
from npu_ops.devices import every_call_on, get_device
from npu_ops.hardware.chips import NPU2
from npu_ops.hardware.formats import BF16
from npu_ops.pipeline.graph import Graph
from npu_ops.runtime.xrt.device import XrtDevice
from npu_ops.runtime.xrt.stack import NpuStack

REPOSITORY = Path(__file__).resolve().parents[1]
SIMULATOR = "sim:npu2"


class IdleObject:
    """Any of pyxrt's classes. Its busy methods are built-ins, as pyxrt's own are."""

    host_only = cacheable = None
    sync = write = set_arg = staticmethod(slice)
    start = staticmethod(int)
    wait = group_id = staticmethod(bool)

    def __init__(self, *arguments):
        self.arguments = arguments

    def map(self):
        self.pages = np.empty(self.arguments[1], np.uint8)
        return self.pages.data


class IdleNpu(XrtDevice):
    def __init__(self):
        loads = SimpleNamespace(register_xclbin=bool, get_uuid=int)
        pyxrt = SimpleNamespace(
            **dict.fromkeys(("bo", "run", "kernel", "hw_context"), IdleObject),
            xclbin=lambda _: loads,
            ert_cmd_state=SimpleNamespace(ERT_CMD_STATE_COMPLETED=True),
            xclBOSyncDirection=SimpleNamespace(
                XCL_BO_SYNC_BO_TO_DEVICE=0, XCL_BO_SYNC_BO_FROM_DEVICE=1
            ),
        )
        super().__init__(NpuStack(pyxrt, loads, NPU2, {}), pinning_budget_bytes=2**34)

    def build(self, program, *, timed):
        return False

    def prepare(self, program):
        self._tested[program.name] = Path(program.name)
        return SimpleNamespace(built=False)


def pooling(size, place=npu.asarray, **options):
    x = place(np.ones((8, 64, size, size), np.float32))
    return [x], lambda: npu.max_pool2d(x, 3, 2, 1, **options)


def gemm(size, place=npu.asarray, **options):
    a, b = (place(np.ones((8 * size, 8 * size), BF16)) for _ in range(2))
    return [a, b], lambda: npu.gemm(a, b, **options)


WORK = {"pooling": pooling, "gemm": gemm}
SIZE = 128  # pooling on 8x64x128x128 f32; GEMM on 1024 cubed bf16


def cpu_seconds(call, repeats=1):
    start = time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - start) / repeats


def repeated_call_us(work):
    with every_call_on(IdleNpu()):
        _, call = work(SIZE)
        return 1e6 * min(cpu_seconds(call, 500) for _ in range(20))


def new_shape_ms(work):
    times = []
    with every_call_on(IdleNpu()):
        for size in range(SIZE - 1, SIZE - 12, -1):
            _, call = work(size)
            times.append(cpu_seconds(call))
    return 1e3 * median(times)


def traced_ms(name):
    """Runs where real IRON can be imported. The import itself is left out."""
    from conformance.real_tools import tool
    from npu_ops.toolchain.emit import emit_mlir
    from npu_ops.toolchain.real_iron import real_iron

    graph, iron = Graph(get_device(SIMULATOR)), real_iron()
    with every_call_on(graph.device), graph.tracing():
        WORK[name](SIZE)[1]()
    (plan,) = graph.compile().plans
    with tempfile.TemporaryDirectory() as folder:
        start = sum(os.times()[:4])
        for schedule in plan.schedules:
            Path(folder, "design.mlir").write_text(emit_mlir(plan.program, schedule, iron))
            command = [tool("aiecc"), "--no-progress", "--get-npu-insts", "design.mlir"]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return 1e3 * (sum(os.times()[:4]) - start)


def resident_bytes(field):
    """Not from getrusage, whose peak a child inherits."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def memory_ratio(name, device):
    """Growth of the peak resident set, over the inputs, one copy of them and the output."""
    with every_call_on(IdleNpu() if device == "npu" else get_device(device)):
        WORK[name](SIZE // 4)[1]()  # Large enough to load the same program.
        before = resident_bytes("VmRSS")
        inputs, call = WORK[name](2 * SIZE, place=np.asarray)
        result = call()
        result.fill(0)  # Pinned pages are resident, and the idle pyxrt has touched none.
        needed_bytes = result.nbytes + 2 * sum(array.nbytes for array in inputs)
    return (resident_bytes("VmHWM") - before) / needed_bytes


def in_new_process(expression, real_iron=False):
    from conformance.real_tools import iron_python

    code = f"from scripts.bench_host import *\nprint({expression})"
    command = iron_python(code) if real_iron else [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().splitlines()[-1])
    return float(done.stdout)


def import_ms(statement):
    code = f"import time\nt = time.thread_time()\n{statement}\nprint(time.thread_time() - t)"
    runs = (subprocess.check_output([sys.executable, "-c", code]) for _ in range(7))
    return 1e3 * min(map(float, runs))


def simulator_over_torch(name):
    """PyTorch multiplies in float32, its fastest type on most CPUs."""
    import torch

    torch.set_num_threads(1)
    inputs, call = WORK[name](SIZE, lambda x: npu.asarray(x, device=SIMULATOR), device=SIMULATOR)
    x, *other = (torch.from_numpy(array.astype(np.float32)) for array in inputs)
    peer = (lambda: x @ other[0]) if other else (lambda: torch.max_pool2d(x, 3, 2, 1))
    ours, theirs = (min(cpu_seconds(timed) for _ in range(3)) for timed in (call, peer))
    return ours / theirs


def show(what, figure, unit, target):
    print(f"{what:<62}{figure:>9.2f} {unit:<3} target {target}", flush=True)


def main():
    sys.path.insert(0, str(REPOSITORY))
    numpy_ms = import_ms("import numpy")
    ratio = import_ms("import numpy, npu_ops") / numpy_ms
    show("import numpy and npu_ops, over numpy alone", ratio, "x", "1.5 or less")
    ratio = import_ms("import numpy; from npu_ops import max_pool2d") / numpy_ms
    show("the same, and loading max_pool2d", ratio, "x", "none")
    for name in sys.argv[1:] or WORK:
        work = WORK[name]
        show(f"{name}: a repeated call", repeated_call_us(work), "us", "30 or less")
        ours_ms = new_shape_ms(work)
        show(f"{name}: a new shape", ours_ms, "ms", "5 or less")
        what = f"{name}: real trace and aiecc, over a new shape"
        try:
            theirs_ms = in_new_process(f"traced_ms({name!r})", real_iron=True)
            show(what, theirs_ms / ours_ms, "x", "100 or more")
        except (RuntimeError, FileNotFoundError) as error:
            print(f"{what}: not measured: {error}")
        for device in ("npu", SIMULATOR):
            ratio = in_new_process(f"memory_ratio({name!r}, {device!r})")
            show(f"{name}: memory on {device}, over the tensors and one copy", ratio, "x", "1.1")
        slower = "10 or less" if work is pooling else "50 or less"
        show(f"{name}: the simulator, over PyTorch", simulator_over_torch(name), "x", slower)


if __name__ == "__main__":
    main()
