"""Printing figures, for people or as JSON."""

import json
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import ArrayLike
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def progress_bar() -> Progress:
    """Make a progress bar that leaves standard output to the figures."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    return Progress(*columns, console=Console(stderr=True), redirect_stdout=False)


def summarise(values: ArrayLike) -> dict[str, float]:
    """Return the mean, the deviation and the range of some numbers; nothing for no numbers."""
    array = np.asarray(values, np.float64)
    if not array.size:
        return {}
    return {name: float(getattr(array, name)()) for name in ("mean", "std", "min", "max")}


def show(figures: dict[str, Any], as_json: bool) -> None:
    """Print named figures. A value is a number, a text, or a dict of them such as a summary."""
    if as_json:
        print(json.dumps(figures))
        return
    table = Table(show_header=False, box=None, pad_edge=False)
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, value in figures.items():
        table.add_row(name.replace("_", " "), _text(value))
    Console(markup=False, emoji=False, highlight=False).print(table)


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "   ".join(f"{name} {_text(each)}" for name, each in value.items())
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)
