"""The kernels that can be built: their multipliers, and how they share out a core's memory."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from npu_ops.hardware.chips import CORE_ROWS, KIB, L1_BYTES, NPU2, Chip
from npu_ops.hardware.formats import BF16, F16, F32, I8, SHORT_NAMES, DType
from npu_ops.hardware.sizes import WORD_BYTES, round_up

CORES_PER_COLUMN = len(CORE_ROWS)
BLOCK_SIDE = 8
SLICE_BYTES = 32

# The flexible kernel takes tiles of any size, as streams of small objects.
COLUMN_STEP = 16
FEED_BYTES = 2 * KIB
# A convolution's chunk of channels is at most this long.
PIXEL_CHUNK_BYTES = 256
# Before a step: a convolution's zeros. And the rest of its first and last vectors.
_COLUMN_SPARE_BYTES = 512 + 128
# The column's last object, the taps' places, the carried results, the job and the counts.
_FLEXIBLE_STATE_BYTES = 5504
# While a core multiplies, no more comes down its column than these objects hold.
_FLEXIBLE_COLUMN_DEPTH = 3

# Room for sums comes in these steps, and for rows and columns in the slices in these.
_SUMS_STEP = 512
_LINES_STEP = 32

# The square kernel's tile is the largest whose sums fit beside its slices. Its traffic is what
# binds npu2. A mem tile holds chunks of K, which makes the runs that DRAM sees this long.
SQUARE_ROWS, SQUARE_COLUMNS = 80, 128
SQUARE_ROW_STEP, SQUARE_COLUMN_STEP = 16, 32
SQUARE_CHAIN_CORES = 2
CHUNK_BYTES = 256
SLICES_PER_CHUNK = CHUNK_BYTES // SLICE_BYTES
SQUARE_DTYPES = (BF16, I8)

RESULT_DEPTH = 2
STACK_BYTES = 4 * KIB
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
    def splits_into_bf16(self) -> bool:
        return self.multiplier.parts > 1 and not self.multiplier.block_float

    @cached_property
    def has_direct_paths(self) -> bool:
        """Whether the flexible kernel has the code to gather aligned weights in one pass."""
        return self.dtype in (BF16, F32) and self.epilogue in ("plain", "fused")

    @cached_property
    def _max_lines(self) -> int:
        """Of a tile's rows and its columns together."""
        if self.square:
            return round_up(SQUARE_ROWS, _LINES_STEP) + SQUARE_COLUMNS
        if self.splits_into_bf16:
            return 160 if self.dtype == F32 else 128
        return 192 if self.multiplier.parts > 1 else 256

    @cached_property
    def max_columns(self) -> int:
        return SQUARE_COLUMNS if self.square else self._max_lines // 2 // _LINES_STEP * _LINES_STEP

    def max_rows(self, columns: int) -> int:
        return SQUARE_ROWS if self.square else self._max_lines - round_up(columns, _LINES_STEP)

    @cached_property
    def _tile_bytes(self) -> int:
        """For the sums, and in the flexible kernel for the inboxes too."""
        if self.square:
            return SQUARE_ROWS * SQUARE_COLUMNS * WORD_BYTES
        parts, lines = self.multiplier.parts, self._max_lines
        if self.multiplier.block_float:
            line_bytes = self.slice_depth * parts * 9 // 8
        else:
            line_bytes = self.slice_depth * min(2, self.dtype.itemsize) * (parts + (parts > 1))
        gathered_bytes = self.converts * self.max_rows(COLUMN_STEP) * SLICE_BYTES
        slices_bytes = lines * line_bytes + gathered_bytes
        epilogue_bytes = 2 * BLOCK_SIDE * self.max_columns * WORD_BYTES
        return self.state_bytes - _FLEXIBLE_STATE_BYTES - max(slices_bytes, epilogue_bytes)

    def inbox_bytes(self, rows: int, columns: int, *, totals: bool) -> int:
        """What a tile leaves for a step down the column and the row's inbox. It may be negative."""
        tiles = 1 + (self.multiplier.element_wise and self.splits_into_bf16) + totals
        sums = max(round_up(rows * columns, _SUMS_STEP), 2 * _SUMS_STEP)
        return self._tile_bytes - _COLUMN_SPARE_BYTES - tiles * sums * WORD_BYTES

    @property
    def feed_bytes(self) -> tuple[int, int]:
        """The objects that a core takes from its column and from its row."""
        if self.square:
            return SQUARE_ROWS * SLICE_BYTES, SQUARE_COLUMNS * SLICE_BYTES
        return FEED_BYTES, FEED_BYTES

    @property
    def multiplies_objects(self) -> bool:
        """Whether slices are multiplied where they land, with no copy."""
        return self.square and not self.converts

    @property
    def _doubles_slices(self) -> bool:
        """A second part takes the room of a second object, and so long that none is needed."""
        return self.square and self.multiplier.parts == 1

    @property
    def feed_depths(self) -> tuple[int, int]:
        if not self.square:
            return _FLEXIBLE_COLUMN_DEPTH, 2
        return (2, 2) if self._doubles_slices else (1, 1)

    @property
    def chain_cores(self) -> int:
        """That share a stream of results. All of a column's cores wait until its last is out."""
        return SQUARE_CHAIN_CORES if self.square else CORES_PER_COLUMN

    @property
    def result_bytes(self) -> int:
        """Of the objects that cores hand down their column."""
        return KIB // 2 if self._doubles_slices else KIB

    @property
    def batch_bytes(self) -> int:
        """Of results, which a mem tile collects before it sends them on."""
        return (16 if self.square else 4) * KIB

    @property
    def state_bytes(self) -> int:
        feeds = sum(map(int.__mul__, self.feed_bytes, self.feed_depths))
        constants = KIB // 2 if self.square else KIB
        return L1_BYTES - STACK_BYTES - feeds - RESULT_DEPTH * self.result_bytes - constants

    @property
    def defines(self) -> dict[str, str | int]:
        values: dict[str, str | int] = {
            "INPUT": SHORT_NAMES[self.dtype],
            "PARTS": self.multiplier.parts,
            "BLOCK_FLOAT": int(self.multiplier.block_float),
            "FUSED": int(self.epilogue != "plain"),
            "SQUARE": int(self.square),
            "MAX_ROWS": self.max_rows(COLUMN_STEP),
            "MAX_COLUMNS": self.max_columns,
            "MAX_LINES": self._max_lines // BLOCK_SIDE,
            "SUMS_STEP": _SUMS_STEP,
            "TILE_BYTES": self._tile_bytes,
            "CHAIN_CORES": self.chain_cores,
            "RESULT_BYTES": self.result_bytes,
            "BATCH_BYTES": self.batch_bytes,
            "STATE_BYTES": self.state_bytes,
        }
        if self.square:
            values |= {"B_TRANSPOSED": int(self.b_transposed), "CHUNK_BYTES": CHUNK_BYTES}
        else:
            values |= {"FEED_BYTES": FEED_BYTES, "PIXEL_CHUNK_BYTES": PIXEL_CHUNK_BYTES}
            values |= {"DIRECT_PATHS": int(self.has_direct_paths)}
        if self.epilogue not in ("plain", "fused"):
            values["HARD"] = self.epilogue
        return {f"GEMM_{name}": value for name, value in values.items()}
