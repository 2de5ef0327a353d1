"""The kernels that can be built: their multipliers, and how they share out a core's memory."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from npu_ops.hardware.chips import CORE_ROWS, KIB, L1_BYTES, NPU2, Chip
from npu_ops.hardware.formats import BF16, F16, F32, I8, SHORT_NAMES, DType

CORES_PER_COLUMN = len(CORE_ROWS)
BLOCK_SIDE = 8
SLICE_BYTES = 32

# The flexible kernel takes tiles of any size up to these, as streams of small objects.
COLUMN_STEP = 16
FLEXIBLE_COLUMNS = 64
FLEXIBLE_SUMS = 4096
ROW_STEP_BYTES = 4 * KIB
FEED_BYTES = KIB
FEED_DEPTHS = (4, 3)  # down the column, and along the row

# The square kernel's tile is the largest whose sums fit beside its slices. Its traffic is what
# binds npu2. A mem tile holds chunks of K, which makes the runs that DRAM sees this long.
SQUARE_ROWS, SQUARE_COLUMNS = 80, 128
SQUARE_ROW_STEP, SQUARE_COLUMN_STEP = 16, 32
CHUNK_BYTES = 256
SLICES_PER_CHUNK = CHUNK_BYTES // SLICE_BYTES
SQUARE_DTYPES = (BF16, I8)

RESULT_BYTES = KIB
RESULT_DEPTH = 2
_CONSTANTS_BYTES = 512
_ELEMENT_WISE_RATE = 32


class Multiplier(NamedTuple):
    precision: str  # the best that it meets, which names the program
    parts: int  # that each operand is split into
    block_float: bool
    products: int  # for each multiply-add
    products_per_cycle: int

    @property
    def element_wise(self) -> bool:
        """npu2 has no bf16 matrix multiplier, and builds one from element-wise products."""
        return self.products_per_cycle == _ELEMENT_WISE_RATE


@cache
def multiplier_for(chip: Chip, dtype: DType, precision: str) -> Multiplier:
    if dtype == I8:
        return Multiplier("highest", 1, False, 1, 512 if chip == NPU2 else 256)
    if chip == NPU2 and precision != "highest":
        parts, products = (2, 3) if precision == "high" else (1, 1)
        return Multiplier(precision, parts, True, products, 512)
    exact_parts = {BF16: 1, F16: 2, F32: 3}[dtype]
    parts = min(exact_parts, {"highest": 3, "high": 2, "fast": 1}[precision])
    met = "highest" if parts == exact_parts else precision
    return Multiplier(
        met, parts, False, (1, 4, 8)[parts - 1], _ELEMENT_WISE_RATE if chip == NPU2 else 128
    )


@dataclass(frozen=True)
class Kernel:
    chip: Chip
    dtype: DType
    multiplier: Multiplier
    epilogue: str
    square: bool = False
    b_transposed: bool = False  # only the square kernel is built for one or the other

    @cached_property
    def name(self) -> str:
        layout = ("square-bt" if self.b_transposed else "square") if self.square else "flexible"
        types = f"{SHORT_NAMES[self.dtype]}-{self.multiplier.precision}"
        return f"gemm-{layout}-{types}-{self.epilogue}"

    @cached_property
    def slice_depth(self) -> int:
        return SLICE_BYTES // self.dtype.itemsize

    @cached_property
    def converts(self) -> bool:
        return self.multiplier.block_float or self.dtype in (F16, F32)

    @cached_property
    def _splits_into_bf16(self) -> bool:
        return self.multiplier.parts > 1 and not self.multiplier.block_float

    @cached_property
    def max_rows(self) -> int:
        if self.square:
            return SQUARE_ROWS
        return 64 if self._splits_into_bf16 else 128 if self.converts else 256

    @cached_property
    def max_sums(self) -> int:
        if self.square:
            return SQUARE_ROWS * SQUARE_COLUMNS
        keeps_lesser_sums = self.multiplier.element_wise and self._splits_into_bf16
        return FLEXIBLE_SUMS // 2 if keeps_lesser_sums else FLEXIBLE_SUMS

    @cached_property
    def column_step_bytes(self) -> int:
        return (8 if self._splits_into_bf16 else 12) * KIB

    @property
    def feed_bytes(self) -> tuple[int, int]:
        """The objects that a core takes from its column and from its row."""
        if self.square:
            return SQUARE_ROWS * SLICE_BYTES, SQUARE_COLUMNS * SLICE_BYTES
        return FEED_BYTES, FEED_BYTES

    @property
    def multiplies_objects(self) -> bool:
        """Whether slices are multiplied where they land, so that the next must land elsewhere."""
        return self.square and not self.converts

    @property
    def feed_depths(self) -> tuple[int, int]:
        if self.square:
            return (2, 2) if self.multiplies_objects else (1, 1)
        return FEED_DEPTHS

    @property
    def stack_bytes(self) -> int:
        return 2816 if self.multiplies_objects else 4 * KIB

    @property
    def state_bytes(self) -> int:
        feeds = sum(map(int.__mul__, self.feed_bytes, self.feed_depths))
        fifos = feeds + RESULT_DEPTH * RESULT_BYTES
        return L1_BYTES - self.stack_bytes - fifos - _CONSTANTS_BYTES

    @property
    def defines(self) -> dict[str, str | int]:
        columns = SQUARE_COLUMNS if self.square else FLEXIBLE_COLUMNS
        values: dict[str, str | int] = {
            "INPUT": SHORT_NAMES[self.dtype],
            "PARTS": self.multiplier.parts,
            "BLOCK_FLOAT": int(self.multiplier.block_float),
            "FUSED": int(self.epilogue != "plain"),
            "SQUARE": int(self.square),
            "MAX_ROWS": self.max_rows,
            "MAX_COLUMNS": columns,
            "MAX_SUMS": self.max_sums,
            "RESULT_BYTES": RESULT_BYTES,
            "STATE_BYTES": self.state_bytes,
        }
        if self.square:
            values |= {"B_TRANSPOSED": int(self.b_transposed), "CHUNK_BYTES": CHUNK_BYTES}
        else:
            values |= {
                "FEED_BYTES": FEED_BYTES,
                "COLUMN_STEP_BYTES": self.column_step_bytes,
                "ROW_STEP_BYTES": ROW_STEP_BYTES,
            }
        if self.epilogue not in ("plain", "fused"):
            values["HARD"] = self.epilogue
        return {f"GEMM_{name}": value for name, value in values.items()}
