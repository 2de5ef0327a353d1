"""Options that several operators have."""

from typing import Annotated

import typer

PER_AXIS = "One number, or ROWS,COLUMNS."

Source = Annotated[str, typer.Argument(help="The input: .npy, or a picture.")]
Padding = Annotated[str, typer.Option(help="One number, ROWS,COLUMNS or TOP,LEFT,BOTTOM,RIGHT.")]
Dilation = Annotated[str, typer.Option(help=f"The distance between taps. {PER_AXIS}")]
Layout = Annotated[str, typer.Option(help="NCHW or NHWC. The batch axis may be left out.")]
Variant = Annotated[str | None, typer.Option(help="Force a row of `npu-ops list`.")]


def numbers_in(option: str, text: str | None) -> list[int] | None:
    if text is None:
        return None
    try:
        return [int(number) for number in text.replace("x", ",").split(",")]
    except ValueError:
        raise ValueError(f"{option} takes integers with commas between, not {text!r}") from None
