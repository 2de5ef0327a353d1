"""An operator's options are declared once, and serve `run`, `explain` and `export` alike."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import typer

from npu_ops.cli import operators
from npu_ops.cli.main import help_if_bare


@dataclass(frozen=True)
class Call:
    """A call to an operator function, with its tensors still named as on the command line."""

    function: Callable[..., Any]
    tensors: Mapping[str, str | None]  # by parameter; None leaves one out
    options: Mapping[str, Any] = field(default_factory=dict)
    # For a call that `run` handles in its own way, such as pictures in and out: (out, device).
    run: Callable[[Path, str | None], None] | None = None


def add_verb(app: typer.Typer, verb: Callable[..., None]) -> typer.Typer:
    """Add a group with a subcommand per operator. The verb takes a `Call`, then its own options."""
    group = typer.Typer(help=verb.__doc__, callback=help_if_bare, invoke_without_command=True)
    for module in pkgutil.iter_modules(operators.__path__):
        for make_call in importlib.import_module(f"{operators.__name__}.{module.name}").CALLS:
            name = make_call.__name__.replace("_", "-")
            group.command(name, help=make_call.__doc__)(_joined(make_call, verb))
    app.add_typer(group, name=verb.__name__)
    return group


def _joined(make_call: Callable[..., Call], verb: Callable[..., None]) -> Callable[..., None]:
    of_call = inspect.signature(make_call, eval_str=True).parameters
    _, *of_verb = inspect.signature(verb, eval_str=True).parameters.values()

    def command(**given: Any) -> None:
        call = make_call(**{name: given.pop(name) for name in of_call})
        verb(call, **given)

    # Typer reads a command's options from its signature and annotations.
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*of_call.values(), *of_verb)]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
