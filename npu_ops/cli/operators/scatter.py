"""The options of `scatter-nd`."""

from typing import Annotated

import typer

import npu_ops as npu
from npu_ops.cli.calls import Call
from npu_ops.cli.options import Variant
from npu_ops.designs.scatter.headers import REDUCTIONS


def scatter_nd(
    data: Annotated[str, typer.Argument(help="The table.")],
    indices: Annotated[str, typer.Argument(help="Integers of shape [..., k].")],
    updates: Annotated[str, typer.Argument(help="Of shape indices.shape[:-1] + data.shape[k:].")],
    reduction: Annotated[str, typer.Option(help=f"{', '.join(REDUCTIONS)}.")] = "update",
    mode: Annotated[
        str, typer.Option(help="raise, or drop to skip negative and out-of-range indices.")
    ] = "raise",
    variant: Variant = None,
) -> Call:
    """Write or reduce updates into the slices of data that the index tuples address."""
    return Call(
        npu.scatter_nd,
        {"data": data, "indices": indices, "updates": updates},
        {"reduction": reduction, "mode": mode, "variant": variant},
    )


CALLS = (scatter_nd,)
