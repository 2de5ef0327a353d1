"""Every constant of the array's cost model, each with its source.

Silicon   jdominick05/ignite-xdna, docs/SILICON.md and DECISIONS.md (Phoenix).
Emulator  FIM43-Redeye/xdna-emu, docs/superpowers/findings of 25 and 27 May 2026 (Phoenix).
Fused     amd/IRON, iron/operators/flm/gemm/README.md.
"""

from typing import NamedTuple

from npu_ops.hardware.chips import NPU1, NPU2


class ArrayShape(NamedTuple):
    clock_ghz: float
    empty_run_us: float
    read_gb_s: float
    write_gb_s: float
    both_gb_s: float
    run_waste_bytes: float  # DRAM time that each contiguous run loses, as bytes


ARRAYS = {
    # Silicon. The waste is fitted.
    NPU1: ArrayShape(1.80, 108, 27, 27, 54, 40),
    # Guide: the clock and the run. Reads: atassis/xdna-engine, docs/data-movement-thesis.md.
    # Writes and both: annejan/npu-iron-experiments. Fused: 16-byte runs give 10 GB/s.
    NPU2: ArrayShape(1.76, 60, 50, 31, 62, 64),
}

# Measured on npu1, and assumed to hold on npu2.
SHIM_WORDS_PER_CYCLE = 0.96  # Silicon: 6.9 GB/s. Between tiles a stream moves one word a cycle.
DESCRIPTOR_CYCLES = 8  # Silicon: the intercept of a transfer between tiles
IDLE_TASK_CYCLES = 3050  # Emulator
QUEUED_TASK_CYCLES = 520  # Emulator
FILL_START_CYCLES = 750  # Emulator
DRAIN_START_CYCLES = 170  # Emulator
INSTRUCTION_NS = 145  # Silicon

# Measured on npu2, and assumed to hold on npu1.
PARAMETER_NS = 66  # Fused
# vegah/Npu-Embeddings, research/notes/0004-context-switch-cost.md.
SWITCH_US = 25
SWITCH_US_PER_LOCK = 7.2

# Assumed: a lock instruction, and for an acquire the branches that choose the FIFO's next object.
ACQUIRE_CYCLES = 16
RELEASE_CYCLES = 8
