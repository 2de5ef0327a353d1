"""The matrix kernel of each type and precision, and how it shares out a core's memory."""

from dataclasses import dataclass, replace
from enum import Enum
from functools import cache, cached_property

from npu_ops.designs.gemm.commands import coded, element_wise, matrix, rows, taps
from npu_ops.designs.gemm.commands.encoding import COMMANDS, command_defines
from npu_ops.hardware.chips import CORE_ROWS, KIB, L1_BYTES, NPU2, VECTOR_BYTES, Chip
from npu_ops.hardware.formats import BF16, F16, F32, I8, I32, SHORT_NAMES, DType

PRECISIONS = ("highest", "high", "fast")

CORES_PER_COLUMN = len(CORE_ROWS)
BLOCK_SIDE = 8
BLOCK_BYTES = BLOCK_SIDE * BLOCK_SIDE * 4  # of accumulators
SLIVER_ROW_BYTES = 32
SLIVER_BYTES = BLOCK_SIDE * SLIVER_ROW_BYTES
# A packed B lies in groups of this many panels, which is also an object of a row's stream.
GROUP_PANELS = 16

STACK_BYTES = 2 * KIB
FIFO_DEPTH = 2
# The interpreter's own state lies at the start of its memory, and then a vector of zeros.
ZEROS = 576
CORE_BYTES = ZEROS + VECTOR_BYTES
_CONSTANT_BYTES = 512


class Family(Enum):
    """A core has no room for every command, so each float kernel makes two programs, or three."""

    VISION = "vision"
    LANGUAGE = "language"
    # Only kernels with a fused softmax have it. Others keep its commands in their language program.
    DECODING = "decoding"


_ONLY_IN: dict[type, Family] = {
    taps.Taps: Family.VISION,
    coded.Expand: Family.DECODING,
    coded.MultiplyRows: Family.DECODING,
    coded.SplitRow: Family.DECODING,
}


@dataclass(frozen=True)
class Kernel:
    chip: Chip
    dtype: DType
    precision: str  # the best that it meets, which names the program
    parts: int  # that each operand is split into
    block_float: bool
    step: int  # along K, for each pass over the accumulators
    panel_bytes: int
    strip_blocks: int  # side by side in the registers
    least_blocks: int  # that a pass covers, however small the tile
    passes: int
    block_cycles: int  # for one step, over all passes
    # The panels of A in an object of a column's stream, which bounds the tile of `MultiplyStreams`.
    column_panels: int = 8
    result_bytes: int = 2 * KIB
    family: Family = Family.VISION

    @cached_property
    def name(self) -> str:
        return f"gemm-{SHORT_NAMES[self.dtype]}-{self.precision}-{self.family.value}"

    def in_family(self, family: Family) -> "Kernel":
        return kernel_for(self.chip, self.dtype, self.precision, family)

    def runs(self, command: type) -> bool:
        # `MultiplyRows` needs the room, and on npu1 a matrix is quicker packed first.
        is_full = self.family is (Family.DECODING if self.chip == NPU2 else Family.LANGUAGE)
        suits_type: dict[type, bool] = {
            matrix.Convert: self.converts,
            matrix.GatherMultiply: self.multiplies_streams and not is_full,
            element_wise.RequantiseBlocks: self.dtype == I8,
            rows.Reduce: self.dtype != I8,
            rows.Softmax: self.has_fused_softmax,
            rows.Normalise: self.dtype == BF16
            and self.chip == NPU2
            and self.family is not Family.VISION,
            coded.Expand: self.dtype != I8,
            coded.MultiplyRows: self.dtype in (BF16, F32),
            coded.SplitRow: self.dtype == F32,
        }
        home = self.in_family(_ONLY_IN.get(command, self.family))
        return suits_type.get(command, True) and home.family is self.family

    @cached_property
    def has_fused_softmax(self) -> bool:
        return self.dtype == BF16 and self.block_float and self.family is not Family.VISION

    @cached_property
    def has_gate(self) -> bool:
        """`Op.GATE` is accurate enough only for bf16. One of its programs has no room for it."""
        is_full = self.chip == NPU2 and not self.block_float and self.family is Family.LANGUAGE
        return self.dtype == BF16 and not is_full

    @cached_property
    def sum_dtype(self) -> DType:
        return I32 if self.dtype == I8 else F32

    @cached_property
    def converts(self) -> bool:
        """Whether panels differ from the slivers that they are made of."""
        return self.block_float or self.dtype in (F16, F32)

    @cached_property
    def multiplies_streams(self) -> bool:
        """Parts in bf16 are up to three times their operand's size, so they stay in the cores."""
        return self.block_float or not self.converts

    @cached_property
    def has_second_tile(self) -> bool:
        return self.chip == NPU2 and self.parts > 1 and not self.block_float

    @cached_property
    def sliver_blocks(self) -> int:
        return 4 // self.dtype.itemsize

    @cached_property
    def panel_slivers(self) -> int:
        return self.step * self.dtype.itemsize // SLIVER_ROW_BYTES

    @cached_property
    def least_columns(self) -> int:
        """A tile's columns are a multiple of this."""
        return BLOCK_SIDE * max(2, self.strip_blocks)

    @cached_property
    def zeros_bytes(self) -> int:
        """That the matrix kernel reads, if a tile's sums start from them."""
        return self.strip_blocks * BLOCK_BYTES

    @cached_property
    def column_bytes(self) -> int:
        return self.column_panels * (self.panel_bytes if self.multiplies_streams else SLIVER_BYTES)

    @cached_property
    def row_bytes(self) -> int:
        return GROUP_PANELS * self.panel_bytes if self.multiplies_streams else self.column_bytes

    @cached_property
    def memory_bytes(self) -> int:
        fifos = FIFO_DEPTH * (self.column_bytes + self.row_bytes + self.result_bytes)
        return L1_BYTES - STACK_BYTES - _CONSTANT_BYTES - fifos

    @property
    def defines(self) -> dict[str, str | int]:
        values: dict[str, str | int] = {
            "INPUT": SHORT_NAMES[self.dtype],
            "PARTS": self.parts,
            "BLOCK_FLOAT": int(self.block_float),
            "IS_CROWDED": int(self.has_fused_softmax),
            "MULTIPLIES_ROWS": int(self.runs(coded.MultiplyRows)),
            "GATHERS_STEPS": int(self.runs(matrix.GatherMultiply)),
            "IS_VISION": int(self.family is Family.VISION),
            "HAS_GATE": int(self.has_gate),
            "STEP": self.step,
            "PANEL_BYTES": self.panel_bytes,
            "STRIP_BLOCKS": self.strip_blocks,
            "LEAST_BLOCKS": self.least_blocks,
            "COLUMN_BYTES": self.column_bytes,
            "ROW_BYTES": self.row_bytes,
            "RESULT_BYTES": self.result_bytes,
            "ZEROS": ZEROS,
            "CORE_ROWS": CORES_PER_COLUMN,
            **command_defines(filter(self.runs, COMMANDS)),
        }
        return {f"GEMM_{name}": value for name, value in values.items()}


@cache
def kernel_for(
    chip: Chip, dtype: DType, precision: str, family: Family = Family.LANGUAGE
) -> Kernel:
    """int8 has only the vision program."""
    kernel = _vision_kernel(chip, dtype, precision)
    kernel = kernel if dtype == I8 else replace(kernel, family=family)
    is_merged = kernel.family is Family.DECODING and not kernel.has_fused_softmax
    return replace(kernel, family=Family.LANGUAGE) if is_merged else kernel


def _vision_kernel(chip: Chip, dtype: DType, precision: str) -> Kernel:
    on_npu2, step = chip == NPU2, SLIVER_ROW_BYTES // dtype.itemsize
    if dtype == I8:
        loop = (2, 8, 1, 5) if on_npu2 else (2, 6, 1, 10)
        return Kernel(chip, dtype, "highest", 1, False, step, SLIVER_BYTES, *loop, 10, KIB)
    if on_npu2 and precision == "fast":
        return Kernel(chip, dtype, precision, 1, True, 32, 288, 4, 12, 1, 6, 8, KIB)
    if on_npu2 and precision == "high":
        return Kernel(chip, dtype, precision, 2, True, 16, 288, 4, 12, 1, 7, 10, KIB // 2)

    exact_parts = {BF16: 1, F16: 2, F32: 3}[dtype]
    parts = min(exact_parts, {"highest": 3, "high": 2, "fast": 1}[precision])
    terms, planes = {1: (1, 1), 2: (4, 3), 3: (8, 4)}[parts]
    met = "highest" if parts == exact_parts else precision
    named = chip, dtype, met, parts, False, step, planes * BLOCK_SIDE * step * BF16.itemsize
    if on_npu2:
        # It has no bf16 matrix multiplier, and builds one from element-wise products.
        loop = 4 if parts == 1 else 2, 4, terms, terms * (2 * step + (2 if parts == 1 else 6))
        return Kernel(*named, *loop, 8, 2 * KIB if parts == 1 else KIB // 2)
    if parts > 1:
        return Kernel(*named, 1, 3, 2, terms * step // 2 + 6, 8, KIB // 2)
    return Kernel(*named, 2, 6, 1, 10, *((10, KIB) if dtype == BF16 else ()))
