"""The options of `grid-dropout`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import npu_ops as npu
from npu_ops.cli.calls import Call
from npu_ops.cli.dropout_run import run_on_files
from npu_ops.cli.options import listed, numbers_in

_BOX = "LEFT,TOP,RIGHT,BOTTOM"


def grid_dropout(
    images: Annotated[str, typer.Argument(help="A .npy file, a picture or a folder of pictures.")],
    grid: Annotated[str | None, typer.Option(help="Cells: one number, or ROWS,COLUMNS.")] = None,
    ratio: Annotated[float, typer.Option(help="A hole's side over its cell's.")] = 0.5,
    roi: Annotated[str | None, typer.Option(help=f"Keep the holes inside {_BOX}.")] = None,
    box: Annotated[
        list[str] | None, typer.Option(help=f"In place of a grid, a hole at {_BOX}. Repeatable.")
    ] = None,
    fill: Annotated[str, typer.Option(help="One value, or one per channel, as 255,0,0.")] = "0",
    seed: Annotated[int | None, typer.Option(min=0, help="Move each hole at random.")] = None,
    p: Annotated[float, typer.Option("--p", help="The chance that an image gets holes.")] = 1.0,
    layout: Annotated[str | None, typer.Option(help="Of a .npy file: NHWC or NCHW.")] = None,
    out_layout: Annotated[str | None, typer.Option(help="Of a .npy result.")] = None,
) -> Call:
    """Fill a grid of holes, or given boxes, in each image."""
    if (grid is None) == (not box):
        raise ValueError("grid-dropout: give either --grid or --box")
    options = {
        "grid": numbers_in("--grid", grid),
        "ratio": ratio,
        "roi": None if roi is None else listed("--roi", roi, int),
        "boxes": [listed("--box", text, int) for text in box] if box else None,
        "fill": listed("--fill", fill, float),
        # One generator serves a whole folder, so that its pictures get different holes.
        "rng": None if seed is None else np.random.default_rng(seed),
        "p": p,
        "layout": layout,
        "out_layout": out_layout,
    }
    run = partial(run_on_files, Path(images), options)
    return Call(npu.grid_dropout, {"images": images}, options, run)


CALLS = (grid_dropout,)
