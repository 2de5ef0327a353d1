"""Puts the subcommands together, and turns each expected failure into one line."""

import sys

import typer

from npu_ops.cli import commands
from npu_ops.cli.calls import submodules
from npu_ops.hardware.errors import NpuError

_EXPECTED = (NpuError, ValueError, TypeError, IndexError, OSError, MemoryError)


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="NumPy operators for the NPU in AMD Ryzen AI laptops.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for module in submodules(commands):
        module.register(app)
    return app


def main() -> None:
    try:
        make_app()(prog_name="npu-ops")
    except _EXPECTED as error:
        sys.exit(f"npu-ops: {str(error) or type(error).__name__}")
