"""The two NPU generations. Figures follow mlir-aie's AIETargetModel.h."""

from dataclasses import dataclass

from npu_ops.hardware.sizes import WORD_BYTES

KIB = 1024

SHIM_ROW = 0
MEM_ROW = 1
CORE_ROWS = range(2, 6)

L1_BYTES = 64 * KIB
MEM_TILE_BYTES = 512 * KIB
PROGRAM_BYTES = 16 * KIB
VECTOR_BYTES = 64
VECTOR_WORDS = VECTOR_BYTES // WORD_BYTES

# The firmware translates this many host addresses for one run.
HOST_BUFFERS = 5
# The driver gives up on a run after 2 s. This is half of that at the slowest clock, 0.8 GHz.
RUN_CYCLE_BUDGET = 800_000_000
# A run's instructions, up to 164 bytes a transfer, lie in the driver's 64 MiB device heap.
RUN_TRANSFER_BUDGET = 2**16


@dataclass(frozen=True)
class Chip:
    name: str
    core_arch: str
    aie_arch: int  # the value of __AIE_ARCH__
    columns: int
    contexts: int

    @property
    def cores(self) -> int:
        return self.columns * len(CORE_ROWS)


NPU1 = Chip("npu1", "aie2", aie_arch=20, columns=4, contexts=6)
NPU2 = Chip("npu2", "aie2p", aie_arch=21, columns=8, contexts=16)
CHIPS = {chip.name: chip for chip in (NPU1, NPU2)}


def chip_named(command: str, name: str) -> Chip:
    if name not in CHIPS:
        raise ValueError(f"{command}: there is no chip {name!r}; use one of {', '.join(CHIPS)}")
    return CHIPS[name]
