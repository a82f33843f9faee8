"""The files of a reproducer that people read and run: its scripts and its summary."""

import re
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jinja2
import numpy as np

from cliffless.measure import releases, report, tables
from cliffless.measure.compare import Comparison
from cliffless.measure.feeds import Feed
from cliffless.measure.subject import Settings, Subject, fill_command

SIDES = ("old", "new")


def save_feed(feed: Feed, file: Path) -> None:
    """Write a .npz. `numpy.savez` takes names as keywords, so it cannot store an input that is called "file"."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in feed.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def write_scripts(pieces: Sequence[Subject], settings: Settings, folder: Path) -> list[str]:
    """Write a script for each side, or one if it serves both. Return the command that runs each side."""
    adapters = [piece.engine.adapter.read_bytes() if piece.engine.adapter else b"" for piece in pieces]
    texts = [_script(piece, settings, "adapter", "run") for piece in pieces]
    shared, commands = texts[0] == texts[1] and adapters[0] == adapters[1], []
    for side, piece in zip(SIDES, pieces):
        ending, engine = "" if shared else f"_{side}", piece.engine
        script = f"run{ending}.{'sh' if engine.kind == 'command' else 'py'}"
        (folder / script).write_text(_script(piece, settings, f"adapter{ending}", f"run{ending}"), "utf-8")
        if engine.kind == "adapter" and engine.adapter:
            shutil.copyfile(engine.adapter, folder / f"adapter{ending}.py")
        wanted = " ".join(f"--with '{each}'" for each in releases.requirements(engine)) if engine.release else ""
        command = f"{'sh' if engine.kind == 'command' else 'python'} {script}"
        commands.append(f"uv run --no-project {wanted} {command}" if wanted else f"{command}  # with {engine.text}")
    return commands


def summary(
    headline: str,
    whole: Comparison,
    piece: Comparison,
    commands: Sequence[str],
    facts: Sequence[str],
    settings: Settings,
) -> str:
    """Return the Markdown to paste into a bug report."""
    machine = report.environment(settings)
    pinning = "pinned to the same CPUs" if machine["pinned_cpus"] else "not pinned"
    lines = [f"## {_escaped(headline)}", "", *(f"- {fact}" for fact in facts)]
    lines.append(f"- In the whole model: {tables.verdict_sentence(whole)}")
    lines.append(f"- In this reproducer: {tables.verdict_sentence(piece)}")
    lines.append(
        f"- Measured by cliffless {machine['cliffless']} on {machine['cpu']} ({machine['system']}), with "
        f"{settings.threads} thread{'s' * (settings.threads > 1)}, in fresh processes that took turns, {pinning}."
    )
    lines += ["", "Run each side in this folder:", "", "```sh", *commands, "```"]
    for table in tables.comparison_tables(piece, 5) + tables.comparison_tables(whole, 5)[2:3]:
        title = table.title if table.title in ("Sides", "Metrics") else f"{table.title} of the whole model"
        rule = ["---:" if heading.startswith(">") else "---" for heading in table.headings]
        rows = [
            [heading.lstrip(">") for heading in table.headings],
            rule,
            *([_escaped(c) for c in row] for row in table.rows),
        ]
        lines += ["", f"### {title}", "", *(f"| {' | '.join(row)} |" for row in rows)]
        lines += ["", table.caption] * (table.title in ("Sides", "Metrics"))
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]])", r"\\\1", " ".join(text.splitlines()))


def _script(piece: Subject, settings: Settings, module: str, name: str) -> str:
    engine = piece.engine
    if engine.kind == "command":
        local = replace(piece, file=Path(piece.path.name))
        shapes = [next(iter(feed.values())).shape for feed in piece.feeds or [] if "{shape}" in engine.command]
        commands = [fill_command(local, settings, shape) for shape in shapes or [()]]
        if engine.folder:  # the command expects to start in its commit's worktree
            commands = [
                each.replace(str(engine.folder), "$PWD").replace(local.path.name, f'"$here/{local.path.name}"')
                for each in commands
            ]
        start = '# Run this in a built checkout.\nhere=$(dirname "$0")' if engine.folder else 'cd "$(dirname "$0")"'
        return "\n".join(["#!/bin/sh", start, *commands, ""])
    assert engine.adapter
    if engine.kind == "adapter":
        code = f"import {module} as adapter"
    else:
        code = engine.adapter.read_text("utf-8").partition("from __future__ import annotations")[2].strip()
    template = jinja2.Template(
        (Path(__file__).parent / "templates/run.py.jinja").read_text("utf-8"), keep_trailing_newline=True
    )
    text: str = template.render(
        adapter=code,
        prefix="adapter." * (engine.kind == "adapter"),
        script=f"{name}.py",
        model=piece.path.name,
        inputs=repr([Path(text).name for text in piece.inputs]),
        threads=settings.threads,
        options=repr(engine.options),
    )
    return text
