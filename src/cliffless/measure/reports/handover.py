"""The files of a reproducer that people read and run: its scripts and its summary."""

import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jinja2

from cliffless.measure.analysis.compare import Comparison
from cliffless.measure.engines import releases
from cliffless.measure.engines.engine import Engine
from cliffless.measure.engines.subject import Subject, fill_command
from cliffless.measure.reports import machine, tables
from cliffless.measure.settings import Settings

SIDES = ("old", "new")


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
        commands.append(_command_line(engine, script))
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
    host = machine.describe(settings.threads)
    pinning = "pinned to the same CPUs" if host["pinned_cpus"] else "not pinned"
    lines = [f"## {_escaped(headline)}", "", *(f"- {fact}" for fact in facts)]
    lines.append(f"- In the whole model: {tables.verdict_sentence(whole)}")
    lines.append(f"- In this reproducer: {tables.verdict_sentence(piece)}")
    lines.append(
        f"- Measured by cliffless {host['cliffless']} on {host['cpu']} ({host['system']}), with "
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


def _command_line(engine: Engine, script: str) -> str:
    """A commit's variables point into our cache, and are left out."""
    words = [f"{name}={shlex.quote(value)}" for name, value in engine.environment.items() if not engine.folder]
    if not engine.release:
        program = "sh" if engine.kind == "command" else shlex.quote(engine.python or "python")
        return " ".join([*words, program, script, f" # with {' '.join(engine.text.splitlines())}"])
    words += ["uv run --no-project", *(f"--with '{each}'" for each in releases.requirements(engine))]
    words += [f"--python {shlex.quote(engine.python)}"] * bool(engine.python)
    return " ".join([*words, "python", script])


def _standing_alone(file: Path) -> str:
    """Return the code of a worker's module, with the code of those that it imports in place of each import."""
    code = file.read_text("utf-8").partition("from __future__ import annotations")[2].strip()
    return re.sub(
        r"(?m)^from \.(\w+) import .*$", lambda match: _standing_alone(file.with_name(f"{match[1]}.py")) + "\n", code
    )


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
    code = f"import {module} as adapter" if engine.kind == "adapter" else _standing_alone(engine.adapter)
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
