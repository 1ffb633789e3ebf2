"""Results go to standard output, messages and progress to standard error, and users' text stays text in both."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from nasoseg.errors import Progress
from nasoseg.text import Table

_LINE_EVERY_S = 15
_SPELT = {"output": "-o", "start_from": "--from", "file_format": "--format"}
_KEYWORD = re.compile(
    "`(t1|t2|t1ce|reference|rules|model|refiner|hint|box|label|roi|planning_ct|device|jobs|scheduler|overwrite|resume"
    "|minutes|localiser_minutes|recipe|skip_bad|series|series_number|name|colour|add_to|first|last|drawn|truth|folds"
    "|structure|accepted|report|require|tolerance|versus|csv|mask|folder|again|wait"
    f"|sequences|given|{'|'.join(_SPELT)})`"
)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def with_options(message: str) -> str:
    """The library's `keywords` as they are typed on the command line."""
    return _KEYWORD.sub(lambda match: _SPELT.get(match[1]) or f"--{match[1].replace('_', '-')}", message)


def say(message: str) -> None:
    print(printable(with_options(message)), file=sys.stderr, flush=True)


def show(result: str) -> None:
    print(printable(result), flush=True)


def show_table(table: Table) -> None:
    from rich import box, console
    from rich import table as tables

    drawn = tables.Table(
        *(tables.Column(name, overflow="fold") for name in table.columns), box=box.SIMPLE_HEAD, pad_edge=False
    )
    for row in table.rows:
        drawn.add_row(*map(printable, row))
    if table.title:
        show(table.title)
    # A pipe or a file has no width to fit.
    console.Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000).print(
        drawn
    )
    for line in table.note.splitlines():
        show(line)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _PlainLines()
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    # Results must stay on standard output when that is a pipe.
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty())
    with bar:
        task = bar.add_task("Starting", total=None)

        def advance(activity: str, share: float) -> None:
            if share < bar.tasks[0].completed:
                bar.reset(task)
            bar.update(task, description=activity, completed=share, total=1)

        yield advance


class _PlainLines:
    def __init__(self) -> None:
        self._said_at = self._began_at = time.monotonic()
        self._first_share, self._last_share = 0.0, 1.0

    def __call__(self, activity: str, share: float) -> None:
        now = time.monotonic()
        if share < self._last_share:
            self._began_at, self._first_share = now, share
        self._last_share = share
        if now - self._said_at >= _LINE_EVERY_S and share > self._first_share:
            left_s = (now - self._began_at) * (1 - share) / (share - self._first_share)
            say(f"{activity}: {share:.0%}, {timedelta(seconds=round(left_s))} left")
            self._said_at = now


@contextmanager
def resumable(kept: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say(f"Stopped. {kept}; run the same command to go on.")
        sys.exit(130)
