"""The progress line and the tables of bench, profile, compare and bisect."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from cliffless.escaping import printable, printable_lines

if TYPE_CHECKING:
    from rich.console import Console

    from cliffless.measure.reports.tables import TextTable


@contextlib.contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """Keep one line up to date on a terminal. In a log, write a line every few seconds."""
    errors, last = _console(stderr=True), -1e9

    def log(text: str) -> None:
        nonlocal last
        if time.monotonic() - last > 3:
            remark(text)
            last = time.monotonic()

    if not errors.is_terminal:
        yield log
        return
    from rich.live import Live
    from rich.text import Text

    # No spinner: a thread that redraws would compete with what is being timed.
    with Live(console=errors, auto_refresh=False, transient=True) as live:
        yield lambda text: live.update(Text(printable(text) + " ...", style="dim"), refresh=True)


def remark(text: str) -> None:
    """Print a line that stays on stderr, above the progress line."""
    _console(stderr=True).print(printable(text), soft_wrap=True)


def _console(stderr: bool = False) -> Console:
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 160
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def show(tables: Sequence[TextTable], notes: Sequence[str], headlines: Sequence[str] = (), title: str = "") -> None:
    """Print a title and tables, then notes, then the lines that matter most."""
    import rich.box
    import rich.table

    output = _console()
    if title:
        output.print(printable(title) + "\n", style="bold", soft_wrap=True)
    for table in (each.fitted(output.width) for each in tables):
        grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for heading in table.headings:
            layout: dict[str, Any] = {"justify": "right"} if heading.startswith(">") else {}
            widest = max((len(row[len(grid.columns)]) for row in table.rows), default=0)
            grid.add_column(printable(heading.removeprefix(">")), overflow="fold", min_width=min(widest, 8), **layout)
        for row in table.rows:
            grid.add_row(*map(printable, row))
        output.print(printable(table.title), style="bold", soft_wrap=True)
        output.print(grid)
        output.print(printable_lines(table.caption) + "\n" * bool(table.caption), style="dim", soft_wrap=True)
    for note in notes:
        output.print(printable_lines(note), style="yellow", soft_wrap=True)
    for line in headlines:
        output.print(printable_lines(line), style="bold", soft_wrap=True)
