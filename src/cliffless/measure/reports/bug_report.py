"""The README of a reproducer: Markdown to paste into a bug report."""

import re
from collections.abc import Sequence

from cliffless.measure.analysis.compare import Comparison
from cliffless.measure.reports import machine
from cliffless.measure.reports.comparison_tables import layer_tables, metrics_table, sides_table, verdict_sentence
from cliffless.measure.reports.tables import TextTable, counted
from cliffless.measure.settings import FinderSettings

_SHOWN_LAYERS = 5


def bug_report(
    headline: str,
    whole: Comparison,
    piece: Comparison,
    commands: Sequence[str],
    facts: Sequence[str],
    settings: FinderSettings,
) -> str:
    """Return the text. `whole` compares the two sides on the model, and `piece` on the reproducer."""
    points = [
        *facts,
        f"In the whole model: {verdict_sentence(whole)}",
        f"In this reproducer: {verdict_sentence(piece)}",
        _method(settings),
    ]
    blocks = [
        f"## {_escaped(headline)}",
        "\n".join(f"- {point}" for point in points),
        "Run each side in this folder:",
        "\n".join(["```sh", *commands, "```"]),
    ]
    for table in sides_table(piece), metrics_table(piece):
        blocks += [f"### {table.title}", _markdown(table), table.caption]
    for table in layer_tables(whole, _SHOWN_LAYERS)[:1]:
        blocks += [f"### {table.title} of the whole model", _markdown(table)]
    return "\n\n".join(blocks) + "\n"


def _method(settings: FinderSettings) -> str:
    host = machine.describe(settings)
    pinning = f"pinned to the CPUs {host['pinned_cpus']}" if host["pinned_cpus"] else "not pinned"
    return (
        f"Measured by cliffless {host['cliffless']} on {host['cpu']} ({host['system']}), with "
        f"{counted(settings.threads, 'thread')}, in fresh processes that took turns, {pinning}."
    )


def _markdown(table: TextTable) -> str:
    headings = [heading.removeprefix(">") for heading in table.headings]
    alignments = ["---:" if heading.startswith(">") else "---" for heading in table.headings]
    rows = [[_escaped(cell) for cell in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, alignments, *rows])


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]])", r"\\\1", " ".join(text.splitlines()))
