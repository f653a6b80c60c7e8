"""What the commands show in a terminal. Users' names are never read as markup."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import xarray as xr
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from cooplab.reporting import compare, summary
from cooplab.reporting.formats import for_reading


def show(results: xr.Dataset, finding: str = "") -> None:
    """Print what was run, the table of the tuned learners, what it says unless that is given, and the notes."""
    shown = summary.tuned(results)
    frame = for_reading(compare.table(shown))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in frame:
        table.add_column(name, justify="left" if name in ("learner", "settings") else "right", overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*row)

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # a log or a pipe is better served by whole rows and sentences
    console.print(summary.setting(shown), table, finding or summary.finding(shown), sep="\n")
    for note in summary.all_notes(results):
        print(f"note: {note}")
    print()


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of the steps done and their total, which moves a bar. The bar goes away at the end."""
    console = Console(stderr=True, markup=False)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task(description, total=None)
        yield lambda done, total: progress.update(bar, completed=done, total=total)
