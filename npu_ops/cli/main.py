"""Puts the subcommands together, and turns each expected failure into one line."""

import importlib
import sys
from collections.abc import Collection
from typing import Annotated

import typer

from npu_ops.hardware.errors import NpuError

# Each has a module in `commands`, with a function `register`.
COMMANDS = {
    "run": "Run an operator or an ONNX model on files.",
    "explain": "Show how a call would run, and model its time.",
    "list": "Show each operator's variants.",
    "bench": "Time an ONNX model, or the operators.",
    "doctor": "Check what the NPU and the simulator need.",
    "build": "Build array programs ahead of time.",
    "export": "Write a call as files for a C++ host.",
    "simulate": "Run your own IRON design in the simulator.",
    "cache": "Show or clear what is kept between runs.",
}

_EXPECTED = (ValueError, TypeError, IndexError, OSError, MemoryError)
_USAGE_STATUS = 2


def make_app(loaded: Collection[str] = COMMANDS) -> typer.Typer:
    """A command that is not loaded is only listed, as loading takes most of a second."""
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for name, summary in COMMANDS.items():
        if name in loaded:
            importlib.import_module(f"{__package__}.commands.{name}").register(app)
        else:
            app.command(name, help=summary)(lambda: None)
    return app


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """NumPy operators for the NPU in AMD Ryzen AI laptops."""
    if version:
        typer.echo(importlib.import_module("importlib.metadata").version("npu-ops"))
        raise typer.Exit
    help_if_bare(context)


def help_if_bare(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def main() -> None:
    words = sys.argv[1:]
    try:
        sys.exit(make_app(words)(prog_name="npu-ops", standalone_mode=False) or 0)
    except typer.TyperException as error:
        cause = _one_line(error.format_message()).removesuffix(".")
        typer.echo(f"npu-ops: {cause} (see --help)", err=True)
        sys.exit(_USAGE_STATUS)
    except NpuError as error:
        # A missing toolchain's message goes on with the commands that install it.
        sys.exit(f"npu-ops: {error}")
    except _EXPECTED as error:
        sys.exit(f"npu-ops: {_one_line(str(error)) or type(error).__name__}")


def _one_line(text: str) -> str:
    return " ".join(map(str.strip, text.splitlines()))
