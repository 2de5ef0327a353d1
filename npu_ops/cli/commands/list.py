"""`npu-ops list`."""

import typer
from rich.console import Console
from rich.table import Table

from npu_ops.designs.catalog import operators


def list_variants() -> None:
    """Show each operator's variants. A call takes the first row that applies."""
    console = Console(markup=False, highlight=False)
    for operator in operators():
        console.print(f"{operator.name}: {', '.join(operator.commands)}", style="bold")
        console.print(f"types: {', '.join(dtype.name for dtype in operator.dtypes)}")
        table = Table("variant", "for", box=None)
        for variant in operator.variants:
            table.add_row(variant.name, variant.summary)
        console.print(table, "")


def register(app: typer.Typer) -> None:
    app.command("list")(list_variants)
