"""A progress bar, on a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bothways._core.text import printable

Update = Callable[[str, int], None]  # What is happening, and how many steps are done.

_TEXT_WIDTH = 50  # In characters. It leaves room for the bar in a terminal of 80.


@contextmanager
def progress(total: int | None, *, shown: bool = True) -> Iterator[Update]:
    """Yield a function that updates a bar of ``total`` steps, or a pulsing one if that is None.

    The bar is erased at the end.
    """
    if not (shown and sys.stderr and sys.stderr.isatty()):
        yield lambda text, done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=total)
        yield lambda text, done: bar.update(task, description=printable(text, _TEXT_WIDTH), completed=done)
