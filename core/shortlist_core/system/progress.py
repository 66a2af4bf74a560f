"""Progress, notes and warnings, on standard error. Users' text is never read as markup or as escape codes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from shortlist_core.errors import printable

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

SECONDS_BETWEEN_LOG_LINES = 30


def note(message: str) -> None:
    console.print(printable(message))


def warn(message: str) -> None:
    """Shown even when progress is silenced."""
    Console(stderr=True).out(f"warning: {printable(message)}", style="yellow", highlight=False)


@contextmanager
def silenced(quiet: bool = True) -> Iterator[None]:
    before, console.quiet = console.quiet, console.quiet or quiet
    try:
        yield
    finally:
        console.quiet = before


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. A log file gets an occasional line instead of a bar."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    drawn = console.is_terminal and not console.quiet
    bar = Progress(*columns, TimeRemainingColumn(), console=console, transient=True, disable=not drawn)
    task = bar.add_task(printable(description), total=total)
    started = logged = time.monotonic()

    def advance(steps: int) -> None:
        nonlocal logged
        bar.advance(task, steps)
        if not drawn and time.monotonic() - logged > SECONDS_BETWEEN_LOG_LINES:
            logged = time.monotonic()
            note(f"{description}: {bar.tasks[0].percentage:.0f}%")

    if drawn:
        bar.start()
    try:
        yield advance
    finally:
        if drawn:
            bar.stop()
    note(f"{description}: done in {time.monotonic() - started:.1f} s")
