"""Shows on a terminal that a live capture is under way."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Update = Callable[[str], None]


@contextmanager
def progress(seconds: float | None, *, wanted: bool) -> Iterator[Update]:
    if not wanted or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console  # slow to import
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("Sampling"),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    with Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bar:
        task, start = bar.add_task("", total=seconds), time.monotonic()

        def update(figures: str) -> None:
            elapsed = time.monotonic() - start
            bar.update(task, completed=elapsed, description=f"{figures} (Ctrl-C ends it)")

        yield update
