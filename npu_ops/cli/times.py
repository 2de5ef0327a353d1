"""Modelled times, as the commands print them."""

from collections.abc import Mapping
from typing import Annotated

import typer

Loops = Annotated[int, typer.Option(min=0, help="How many of the costliest loops to show.")]
DEFAULT_LOOPS = 8

_LEAST_SHARE = 0.01


def microseconds(time_us: float) -> str:
    return f"{time_us:,.1f} us"


def parts(total_us: float, busy_us: Mapping[str, float]) -> str:
    """The share of the time that each part is busy, from the one that binds it down."""
    shares = {part: part_us / total_us for part, part_us in busy_us.items()}
    ranked = sorted(shares, key=lambda part: -shares[part])
    return ", ".join(
        f"{part} {shares[part]:.0%}" for part in ranked if shares[part] >= _LEAST_SHARE
    )


def time_and_parts(total_us: float, busy_us: Mapping[str, float]) -> str:
    return f"{microseconds(total_us)}: {parts(total_us, busy_us)}"
