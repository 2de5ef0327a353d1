"""Grid dropout's entry in the catalog."""

from npu_ops.designs.catalog import Operator
from npu_ops.designs.dropout.program import dropout_program
from npu_ops.designs.dropout.variants import VARIANTS
from npu_ops.hardware.formats import BF16, F16, F32, I8, U8

DTYPES = (U8, I8, F32, F16, BF16)

OPERATOR = Operator(
    "dropout", ("grid-dropout",), VARIANTS, DTYPES, lambda chip, _: [dropout_program(chip)]
)
