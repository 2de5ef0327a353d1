"""`npu-ops cache`."""

from typing import Annotated

import typer
from rich.filesize import decimal

from npu_ops.toolchain import cache as build_cache


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove all that is in it.")] = False,
) -> None:
    """Show the xclbins and the simulator's compiled cores that are kept between runs."""
    sizes = {
        entry.name: sum(path.stat().st_size for path in entry.rglob("*") if path.is_file())
        for entry in build_cache.entries()
    }
    summary = f"{len(sizes)} entries, {decimal(sum(sizes.values()))}"
    if clear:
        build_cache.clear()
        typer.echo(f"removed {summary}, from {build_cache.cache_folder()}")
        return
    for name, size in sizes.items():
        typer.echo(f"{decimal(size):>10}  {name}")
    typer.echo(f"{summary}, in {build_cache.cache_folder()}")


def register(app: typer.Typer) -> None:
    app.command()(cache)
