"""Options that several commands or operators have."""

import re
from typing import Annotated, TypeVar

import typer

from npu_ops.devices import DEVICE_NAMES

Number = TypeVar("Number", int, float)

PER_AXIS = "One number, or ROWS,COLUMNS."

Source = Annotated[str, typer.Argument(help="The input: .npy, or a picture.")]
Padding = Annotated[str, typer.Option(help="One number, ROWS,COLUMNS or TOP,LEFT,BOTTOM,RIGHT.")]
Dilation = Annotated[str, typer.Option(help=f"The distance between taps. {PER_AXIS}")]
Layout = Annotated[
    str | None, typer.Option(help="NCHW, the default, or NHWC. The batch axis may be left out.")
]
Precision = Annotated[str, typer.Option(help="highest, high or fast.")]
DeviceName = Annotated[
    str | None, typer.Option(help=f"{', '.join(DEVICE_NAMES)}. Default: $NPU_OPS_DEVICE, or auto.")
]
Variant = Annotated[str | None, typer.Option(help="Force a row of `npu-ops list`.")]


def numbers_in(option: str, text: str | None) -> list[int] | None:
    """Sizes, written as 2,3 or 2x3."""
    return None if text is None else listed(option, text, int, between="[,x]")


def listed(option: str, text: str, kind: type[Number], between: str = ",") -> list[Number]:
    try:
        return [kind(number) for number in re.split(between, text)]
    except ValueError:
        what = "integers" if kind is int else "numbers"
        raise ValueError(f"{option} takes {what} with commas between, not {text!r}") from None
