"""Shows on a terminal that a live capture is under way."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

Update = Callable[[str], None]


_SAVE_CURSOR, _RESTORE_CURSOR = "\x1b7", "\x1b8"
_REDRAW_SECONDS = 0.5


@contextmanager
def _bottom_row() -> Iterator[Update]:
    """Keeps the last row out of the scrolling region, so that a command's output is not torn."""
    start = drawn_at = time.monotonic()
    rows = 0

    def send(codes: str) -> None:
        with suppress(OSError):
            os.write(2, codes.encode())

    def update(figures: str) -> None:
        nonlocal drawn_at, rows
        if time.monotonic() - drawn_at < _REDRAW_SECONDS:
            return
        drawn_at = time.monotonic()
        width, height = os.get_terminal_size(2) if os.isatty(2) else (0, 0)
        if height < 2:
            return
        if height != rows:  # down a row and up again makes room, if the cursor is on the last
            rows = height
            send(f"\x1bD\x1bM{_SAVE_CURSOR}\x1b[1;{rows - 1}r{_RESTORE_CURSOR}")
        line = f"Sampling for {drawn_at - start:.0f} s: {figures}"[: width - 1]
        send(f"{_SAVE_CURSOR}\x1b[{rows};1H\x1b[2K{line}{_RESTORE_CURSOR}")

    try:
        yield update
    finally:
        if rows:
            send(f"{_SAVE_CURSOR}\x1b[r\x1b[{rows};1H\x1b[2K{_RESTORE_CURSOR}")


@contextmanager
def _bar(seconds: float | None) -> Iterator[Update]:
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


def progress(seconds: float | None, *, beside_command: bool) -> AbstractContextManager[Update]:
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        return nullcontext(lambda _: None)
    return _bottom_row() if beside_command else _bar(seconds)
