"""Every constant of the cost model, each with its source.

Peano     Xilinx/llvm-aie, llvm/lib/Target/AIE. Its AIE2 latencies serve both chips.
AM020     AMD's AIE-ML architecture manual, chapter 4.
Guide     Xilinx/mlir-aie, programming_guide/section-4/section-4d.
Levers    Xilinx/mlir-aie, skills/aie-kernel-opt-static/references (levers.md, traps.md).
Silicon   jdominick05/ignite-xdna, docs/SILICON.md and DECISIONS.md (Phoenix).
Emulator  FIM43-Redeye/xdna-emu, docs/superpowers/findings of 25 and 27 May 2026 (Phoenix).
Fused     amd/IRON, iron/operators/flm/gemm/README.md.
Probe     artlite-project/artlite, docs/probe.md and page-local-bricks.md (three npu2 machines).
Movement  The same project's aie-kernel-perf-optimization/reference/data-movement.md.
Machine   Its machine-model.md beside that, and src/artlite/gemm/mac.py.
Embeddings  vegah/Npu-Embeddings, docs/03-kernels/README.md.
Fitted    Set on the "fit" rows of docs/cost-model.md.
Assumed   No figure is published.
"""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from npu_ops.hardware.chips import NPU1, NPU2


class Slot(Enum):
    """What a bundle can issue. Each value is how a breakdown names it."""

    LOAD = "loads"
    LOAD_A = "load port A"  # of the two, the only one for scalars, accumulators and conversions
    STORE = "store slot"
    MOVE = "move slot"  # shuffles, and all of the vector ALU
    VECTOR = "multiplier"
    SCALAR = "scalar slot"


class Bank(Enum):
    VECTOR = "vector"
    ACCUMULATOR = "accumulator"


class Instruction(NamedTuple):
    slots: Mapping[Slot, int]  # cycles of each
    latency: int
    result: Bank = Bank.VECTOR
    operands: Bank = Bank.VECTOR  # a multiply-add also takes its sums from an accumulator


class CoreShape(NamedTuple):
    access_bits: int
    registers: Mapping[Bank, int]  # in units of REGISTER_BITS
    float_product: Instruction


_ACC = Bank.ACCUMULATOR

PER_CYCLE = {slot: 2 if slot is Slot.LOAD else 1 for slot in Slot}  # AM020; Peano AIE2Slots.td
REGISTER_BITS = 512  # AM020

CORES = {
    # AM020. Levers: an emulated product adds 33 bundles (S21), and alone takes 77 or more.
    NPU1: CoreShape(
        256,
        {Bank.VECTOR: 12, _ACC: 18},
        Instruction({Slot.VECTOR: 33, Slot.MOVE: 15}, 77, _ACC),
    ),
    # Guide: five accumulators of 2048 bits; an emulated product is 41 to 60 bundles and 224 bytes.
    NPU2: CoreShape(
        512,
        {Bank.VECTOR: 12, _ACC: 20},
        Instruction({Slot.VECTOR: 41, Slot.MOVE: 15}, 60, _ACC),
    ),
}

# One row for each aie::detail::Op but float_product, which CORES gives.
OPERATIONS = {
    # Peano: these are all in the move slot, and a bypass hides their second cycle.
    "vector_alu": Instruction({Slot.MOVE: 1}, 1),
    "shuffle": Instruction({Slot.MOVE: 1}, 1),
    "broadcast": Instruction({Slot.MOVE: 1}, 1),
    "set_element": Instruction({Slot.MOVE: 1}, 1),
    "get_element": Instruction({Slot.MOVE: 1}, 2),
    "get_mode": Instruction({Slot.MOVE: 1}, 1),
    "set_mode": Instruction({Slot.MOVE: 1}, 1),
    # Peano: VLDA_UPS, VSRS, VMAC, VMACf, VLDB_UNPACK.
    "widen": Instruction({Slot.MOVE: 1}, 2, _ACC),
    "narrow": Instruction({Slot.STORE: 1}, 4, operands=_ACC),
    "integer_mac": Instruction({Slot.VECTOR: 1}, 5, _ACC),
    "float_mac": Instruction({Slot.VECTOR: 1}, 6, _ACC),
    "unpack": Instruction({Slot.LOAD: 1}, 7),
    # Machine: the same latency as a bfloat16 multiply-add.
    "block_mac": Instruction({Slot.VECTOR: 1}, 6, _ACC),
    # Assumed to be like a narrowing, a load and a store.
    "pack": Instruction({Slot.STORE: 1}, 2),
    "to_blocks": Instruction({Slot.STORE: 1}, 4, operands=_ACC),
    "load_blocks": Instruction({Slot.LOAD: 1}, 8),
    "store_blocks": Instruction({Slot.STORE: 2}, 3),
    # Peano: VLDB_4X reads four lanes and holds both ports. aie_api asks for two tables in different
    # banks, which the model cannot see, so each is assumed to take a second cycle.
    "load_table": Instruction({Slot.LOAD: 2, Slot.LOAD_A: 2}, 8),
    # The rows above, summed over the steps that aie_api and Peano's headers take.
    "float_compare": Instruction({Slot.MOVE: 3, Slot.VECTOR: 1, Slot.STORE: 1}, 14),
    "to_float": Instruction({Slot.MOVE: 2, Slot.VECTOR: 2}, 12, _ACC),
    "to_fixed": Instruction({Slot.MOVE: 3, Slot.VECTOR: 2, Slot.STORE: 1}, 17, operands=_ACC),
    # Assumed.
    "nonlinear": Instruction({Slot.MOVE: 1}, 4, operands=_ACC),
    "scalar_nonlinear": Instruction({Slot.SCALAR: 1}, 4),
}
SUMS_READ_LATE = 2  # Peano: a multiply-add reads its accumulator in its third cycle

# Peano, AIE2Schedule.td.
LOAD_LATENCY = 7
BANK_MOVE = Instruction({Slot.MOVE: 1}, 2)
SCALAR_OPERATION = Instruction({Slot.SCALAR: 1}, 1)
SCALAR_MULTIPLY = Instruction({Slot.SCALAR: 1}, 2)
POINTER_MOVE = Instruction({Slot.MOVE: 1}, 1)
NARROW_STORE = Instruction({Slot.LOAD: 1, Slot.LOAD_A: 7, Slot.STORE: 7}, 7)  # read-modify-write
BRANCH_CYCLES = 6  # with its five delay slots

# Levers: scalar float addition is inline. Assumed to go to the multiplier and back.
SCALAR_FLOAT_ADD = Instruction({Slot.MOVE: 3, Slot.VECTOR: 1}, 10)

# Levers lists the routines. Cycles are beside the call itself.
LIBRARY_CYCLES = {
    "divide": 34,  # Guide: a division adds 40 cycles to a loop
    "multiply64": 20,  # Assumed
    "float multiply": 76,  # Fitted
    "float divide": 200,  # Assumed
    "float compare": 25,  # Assumed
    "float conversion": 40,  # Assumed
    "double": 200,  # Assumed
    "memory": 100,  # Assumed: memcpy and its kin, with a size known only at run time
}
LIBRARY_ROUTINE_BYTES = 400  # Assumed

# Guide: bfp16 streams keep their state in these registers. Levers, S19: two more input streams
# than that made a loop of 6 cycles take 15.
STREAM_REGISTERS = {"load_blocks": 2, "store_blocks": 1}
STREAM_SPILL_ACCESSES = 7

# Each value on its way to bfp16 passes through an accumulator that holds no sums. Fitted to two
# loops with four sums: two conversions take 6 cycles (Guide), and four about 10 (Embeddings).
BLOCK_ACCUMULATORS = 5  # Machine
STAGING_CYCLES = 2  # for each turn, and once more for each trip

LOOP_SETUP_CYCLES = 5  # Levers, S05
MAX_MODULO_INTERVAL = 27  # Peano, SwpMaxMii
# A longer loop is left to the pipeliner that runs after registers are allocated.
MAX_PIPELINED_INTERVAL = 60  # Machine: aie-postpipeliner-maxii
# Fitted: it reaches 1.03 to 1.6 times the least interval in the Guide, Levers and Machine.
LATE_PIPELINE_SLACK = 1.25
# Peano, AIEBasePipelinerLoopInfo.cpp: three stages, but any number below an interval of 11.
MAX_STAGES = 3
DEEP_PIPELINE_INTERVAL = 11

# Peano, AIEBaseTargetTransformInfo.cpp.
UNROLL_THRESHOLD = 200
MAX_PARTIAL_UNROLL = 4
MAX_FULL_UNROLL = 32
TRIPS_TO_PREFER_PIPELINING = 9

# AM020: an instruction alone is 4 bytes, a nop 2, and functions and loops are aligned to 16.
INSTRUCTION_BYTES = 4
NOP_BYTES = 2
CODE_ALIGNMENT = 16
WORKER_BYTES = 1024  # Assumed: start-up code, and the loops and locks around the kernels


class ArrayShape(NamedTuple):
    clock_ghz: float
    empty_run_us: float
    read_gb_s: float
    write_gb_s: float
    both_gb_s: float
    run_loss_bytes: int  # DRAM time that each contiguous run loses beside its lines
    stream_words_per_cycle: int
    start_ns: float  # to write a task's descriptor, patch its address and push it
    token_ns: float  # more, for a task that issues a token
    await_ns: float


ARRAYS = {
    # Silicon, where every instruction takes 145 ns. The loss is fitted.
    NPU1: ArrayShape(1.80, 108, 27, 27, 54, 16, 1, 3 * 145, 145, 145),
    # Guide: the clock and the run. Reads: atassis/xdna-engine, docs/data-movement-thesis.md.
    # Writes and both: annejan/npu-iron-experiments. Movement: 8 bytes a cycle, and 80 ns for a
    # descriptor, 150 for a push, 300 for a wait and about 100 for any other instruction.
    # Probe: on Krackan Point, runs of 1024, 256 and 128 bytes lose 2, 8 and 16 %, or 24 bytes each.
    NPU2: ArrayShape(1.76, 60, 50, 31, 62, 24, 2, 80 + 100 + 150, 100, 300),
}

# Measured on npu2, and assumed to hold on npu1.
DRAM_CHANNEL_GB_S = 0.275 * 50  # Probe: rows on one channel read at 15.6 GB/s of 56.8
# Probe: beside its own 64 bytes, a partly written line costs nothing on Strix Halo and 230 bytes
# on Krackan Point. One line more, for reading it first, is near the geometric mean of the totals.
PARTIAL_WRITE_BYTES = 64
CACHED_PAGES = 768  # Probe: 512 are free, and about half of 1024 miss
READ_PAGE_MISS_NS = 256 / 29.3  # Probe: rows of 256 bytes on small pages of their own, in GB/s
WRITE_PAGE_MISS_NS = 128 / 12.2  # Probe: the same, with rows of 128 bytes

SHIM_EFFICIENCY = 0.96  # Of a stream's rate. Silicon: 6.9 GB/s. Probe: 13.9 GB/s at 1.81 GHz.

# Measured on npu1, and assumed to hold on npu2.
DESCRIPTOR_CYCLES = 8  # Silicon: the intercept of a transfer between tiles
IDLE_TASK_CYCLES = 3050  # Emulator
QUEUED_TASK_CYCLES = 520  # Emulator
FILL_START_CYCLES = 750  # Emulator
DRAIN_START_CYCLES = 170  # Emulator

# Measured on npu2, and assumed to hold on npu1.
PARAMETER_NS = 66  # Fused
# vegah/Npu-Embeddings, research/notes/0004-context-switch-cost.md.
SWITCH_US = 25
SWITCH_US_PER_LOCK = 7.2

# A sync flushes the CPU's cache over its range. amd/xdna-driver's issues 270 and 1541, and
# openIE-dev/strix-rt, docs/npu.md, measure 9 to 17.
SYNC_US_PER_MB = 13

# Assumed: a lock instruction, and for an acquire the branches that choose the FIFO's next object.
ACQUIRE_CYCLES = 16
RELEASE_CYCLES = 8
