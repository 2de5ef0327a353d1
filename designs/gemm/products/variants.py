"""The ways to run a product. Of those that apply, a call takes the fastest by estimate."""

import math

from npu_ops.designs.axis import Axis
from npu_ops.designs.gemm.commands.coded import MultiplyRows
from npu_ops.designs.gemm.few_rows.layout import MOST_CODED_ROWS, MOST_ROWS
from npu_ops.designs.gemm.kernels import GROUP_PANELS, Kernel
from npu_ops.designs.gemm.products.expansion import GROUP_DEPTH
from npu_ops.designs.gemm.products.long_sums import partial_steps
from npu_ops.designs.gemm.products.spec import Packed, Product, is_transposed
from npu_ops.designs.variants import Variant
from npu_ops.hardware.chips import Chip
from npu_ops.hardware.formats import BF16
from npu_ops.hardware.sizes import round_up
from npu_ops.hardware.views import View

_LEAST_SPLIT_DEPTH = 1024
_MOST_RESULTS = 2**16

Job = tuple[Kernel, Product]


def _is_matrix(product: Product) -> bool:
    return (product.down, product.across) == (Axis.identity(1), Axis.identity(product.across.size))


def _not_blocked(job: Job, chip: Chip) -> str | None:
    kernel, product = job
    if not _is_matrix(product):
        return "takes only matrices and 1x1 convolutions"
    if product.expansion:
        return "takes no weight in 4 or 8 bits"
    if not kernel.multiplies_streams:
        return f"takes {kernel.dtype} only on npu2, below the highest precision"
    if partial_steps(kernel, product):
        return "has no room to sum so long a K in parts"
    if isinstance(product.b, Packed) and product.b.panels < GROUP_PANELS:
        return "takes no packed weight of so few columns"
    return None


def _not_split(job: Job, chip: Chip) -> str | None:
    _, product = job
    if not _is_matrix(product):
        return "takes only matrices and 1x1 convolutions"
    if product.channels < _LEAST_SPLIT_DEPTH or math.prod(product.out.shape) > _MOST_RESULTS:
        return f"needs a K of {_LEAST_SPLIT_DEPTH} or more, and at most {_MOST_RESULTS:,} results"
    return None


def _not_few_rows(job: Job, chip: Chip) -> str | None:
    kernel, product = job
    a, b, (*batch, rows, _) = *product[:2], product.out.shape
    if not (kernel.runs(MultiplyRows) and _is_matrix(product) and isinstance(b, Packed)):
        return "takes only a packed matrix of bfloat16 or float32, in a program for tokens"
    if kernel.dtype != BF16 and not b.expansion:
        return f"takes {kernel.dtype} only with a weight in 4 or 8 bits"
    most = MOST_CODED_ROWS if b.expansion and kernel.dtype == BF16 else MOST_ROWS
    if rows > most or math.prod(batch) > 1 or not isinstance(a, View) or is_transposed(a):
        return f"takes at most {most} rows, each of them contiguous"
    if b.converted and round_up(product.depth, kernel.step) % GROUP_DEPTH:
        return f"takes a weight in bfp16 only if it is padded to {GROUP_DEPTH} along K"
    return None


DIRECT: Variant[Job] = Variant(
    "direct", "any product: cores gather blocks from the operands as they lie", lambda *_: None
)
BLOCKED = Variant("blocked", "large products: both operands are packed first", _not_blocked)
SPLIT_K = Variant("split-k", "few results: cores take parts of K, then sum them", _not_split)
FEW_ROWS = Variant("few-rows", "a token: a packed weight streams past the rows", _not_few_rows)
VARIANTS = FEW_ROWS, DIRECT, BLOCKED, SPLIT_K
