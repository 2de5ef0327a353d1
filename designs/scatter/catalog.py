"""ScatterND's entry in the catalog."""

from npu_ops.designs.catalog import Operator
from npu_ops.designs.scatter.program import program_for
from npu_ops.designs.scatter.reductions import DTYPES
from npu_ops.designs.scatter.variants import VARIANTS

OPERATOR = Operator(
    "scatter", ("scatter-nd",), VARIANTS, DTYPES, lambda chip, dtype: [program_for(chip, dtype)]
)
