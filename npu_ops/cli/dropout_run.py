"""`npu-ops run grid-dropout`, on an array, a picture or a folder of pictures."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import track

import npu_ops as npu
from npu_ops.cli.calls import Call
from npu_ops.cli.files import is_array_file, read_array, write_array
from npu_ops.cli.pictures import Picture, read_picture, write_picture
from npu_ops.cli.tensors import CallFiles
from npu_ops.hardware.formats import F32


def run_on_files(source: Path, options: dict[str, Any], out: Path, device: str | None) -> None:
    """`options` are keywords of `grid_dropout`."""
    options = options | {"device": device}
    if is_array_file(source) and not source.is_dir():
        result = npu.grid_dropout(read_array(source), **options)
        layout = options["out_layout"] or options["layout"] or "NHWC"
        CallFiles(Call(npu.grid_dropout, {}, {"layout": layout})).write(out, result)
        return
    # A bad option is named once, before any picture is read.
    options["layout"] = "NHWC"
    nothing = np.zeros((0, 1, 1, len(options["fill"])), F32)
    npu.grid_dropout(nothing, **options)
    (_run_folder if source.is_dir() else _run_picture)(source, out, options)


def _ready_for(fill: list[float], path: Path) -> Picture:
    """The picture, in colour if the fill is. Grey photographs are common among colour ones."""
    picture = read_picture(path)
    pixels, stored, _ = picture
    if stored.kind in "iu":
        bounds = np.iinfo(stored)
        for value in fill:
            if not (bounds.min <= value <= bounds.max and value.is_integer()):
                raise ValueError(f"{path}: {stored} cannot hold the fill {value:g}")
    if len(fill) > 2 >= pixels.shape[-1]:
        return Picture(np.concatenate([pixels[..., [0, 0]], pixels], axis=-1), stored)
    return picture


def _run_picture(source: Path, out: Path, options: dict[str, Any]) -> None:
    picture = _ready_for(options["fill"], source)
    pixels = npu.asarray(picture.pixels, device=options["device"])
    channels = pixels.shape[-1]
    # Transparency stays as it was, unless the fill has a value for it.
    keeps_alpha = channels in (2, 4) and len(options["fill"]) != channels
    painted = pixels[..., :-1] if keeps_alpha else pixels
    in_place: dict[str, Any] = {"out_layout": None, "out": painted}
    try:
        npu.grid_dropout(painted, **options | in_place)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error
    if is_array_file(out):
        channels_first = str(options["out_layout"]).upper() == "NCHW"
        write_array(out, np.moveaxis(pixels, -1, 0) if channels_first else pixels)
    else:
        write_picture(out, picture._replace(pixels=pixels))


def _run_folder(source: Path, out: Path, options: dict[str, Any]) -> None:
    readable = {
        suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN
    }
    paths = sorted(p for p in source.iterdir() if p.suffix.lower() in readable and not p.is_dir())
    if not paths:
        raise ValueError(f"grid-dropout: {source} holds no pictures")
    if out.exists() and out.samefile(source):
        raise ValueError(f"grid-dropout: writing to {out} would overwrite the originals")
    if out.is_file():
        raise ValueError(f"grid-dropout: {source} is a folder, so {out} must be one too")
    out.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=True)
    failures = 0
    for path in track(paths, "grid-dropout", console=console, disable=not console.is_terminal):
        try:
            _run_picture(path, out / path.name, options)
        except ValueError as error:
            console.out(f"npu-ops: {error}", highlight=False)
            failures += 1
    if failures:
        raise ValueError(f"grid-dropout: {failures} of {len(paths)} pictures were not written")
