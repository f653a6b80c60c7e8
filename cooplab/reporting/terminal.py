"""What the commands show in a terminal. Users' names are never read as markup."""

from collections.abc import Iterator
from contextlib import contextmanager

import xarray as xr
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from cooplab.reporting import compare, reports
from cooplab.running.execution import ProgressCallback as Report


def show(results: xr.Dataset, metric: str | None = None) -> None:
    """Print the table of the tuned learners, and the notes."""
    shown = reports.tuned(results)
    frame = compare.table(shown, metric).drop(columns=["seeds", "engine"])  # so that it fits 80 columns
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in frame:
        number = frame[name].dtype.kind in "if"
        table.add_column(name, justify="right" if number else "left", no_wrap=number, overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    print(f"{results.attrs['problem']}, after {results['step'][-1].item():,} steps, over {shown.sizes['seed']} seeds:")
    console.print(table)
    for note in reports.notes(results):
        print(f"note: {note}")


@contextmanager
def progress_bar(description: str) -> Iterator[Report]:
    """Yield a function that moves a bar, which goes away at the end."""
    console = Console(stderr=True, markup=False)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task(description, total=None)
        yield lambda done, total: progress.update(bar, completed=done, total=total)
