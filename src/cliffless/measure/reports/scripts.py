"""The scripts that time a reproducer without cliffless."""

import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jinja2

from cliffless.measure.engines import releases
from cliffless.measure.engines.commands import fill_command
from cliffless.measure.engines.engine import Engine
from cliffless.measure.engines.subject import Subject
from cliffless.measure.reports.page import TEMPLATES
from cliffless.measure.settings import FinderSettings


def write_scripts(pieces: Sequence[Subject], settings: FinderSettings, folder: Path) -> list[str]:
    """Write a script for each side, or one if it serves both. Return the command that runs each side."""
    endings = ("", "") if _one_script_serves(pieces, settings) else ("_old", "_new")
    commands = []
    for piece, ending in zip(pieces, endings):
        engine = piece.engine
        script = f"run{ending}.sh" if engine.kind == "command" else f"run{ending}.py"
        (folder / script).write_text(_script(piece, settings, ending), "utf-8")
        if engine.kind == "adapter" and engine.adapter:
            shutil.copyfile(engine.adapter, folder / f"adapter{ending}.py")
        commands.append(_command_line(engine, script))
    return commands


def _one_script_serves(pieces: Sequence[Subject], settings: FinderSettings) -> bool:
    scripts = {_script(piece, settings, "") for piece in pieces}
    adapters = {piece.engine.adapter.read_bytes() if piece.engine.adapter else b"" for piece in pieces}
    return len(scripts) == len(adapters) == 1


def _script(piece: Subject, settings: FinderSettings, ending: str) -> str:
    if piece.engine.kind == "command":
        return _shell_script(piece, settings)
    return _python_script(piece, settings, ending)


def _shell_script(piece: Subject, settings: FinderSettings) -> str:
    engine = piece.engine
    model = piece.path.name
    local = replace(piece, file=Path(model))
    feeds = piece.feeds if piece.feeds and "{shape}" in engine.command else []
    shapes = [next(iter(feed.values())).shape for feed in feeds]  # of the first input
    commands = [fill_command(local, settings, shape) for shape in shapes or [()]]
    start = 'cd "$(dirname "$0")"'
    if engine.folder:  # the command expects to start in its commit's worktree
        start = '# Run this in a built checkout.\nhere=$(dirname "$0")'
        commands = [each.replace(str(engine.folder), "$PWD").replace(model, f'"$here/{model}"') for each in commands]
    return "\n".join(["#!/bin/sh", start, *commands, ""])


def _python_script(piece: Subject, settings: FinderSettings, ending: str) -> str:
    """A user's adapter is imported from beside the script, and a built-in one is copied into it."""
    engine = piece.engine
    assert engine.adapter
    is_users = engine.kind == "adapter"
    template = jinja2.Template((TEMPLATES / "run.py.jinja").read_text("utf-8"), keep_trailing_newline=True)
    text: str = template.render(
        adapter=f"import adapter{ending} as adapter" if is_users else _with_imports_inlined(engine.adapter),
        prefix="adapter." if is_users else "",
        script=f"run{ending}.py",
        model=piece.path.name,
        inputs=repr([Path(file).name for file in piece.inputs]),
        threads=settings.threads,
        options=repr(engine.options),
    )
    return text


def _with_imports_inlined(file: Path) -> str:
    """Return the code of a worker's module, with the code of those that it imports in place of each import."""

    def imported(match: re.Match[str]) -> str:
        return _with_imports_inlined(file.with_name(f"{match[1]}.py")) + "\n"

    _, _, code = file.read_text("utf-8").partition("from __future__ import annotations")
    return re.sub(r"(?m)^from \.(\w+) import .*$", imported, code.strip())


def _command_line(engine: Engine, script: str) -> str:
    variables = {} if engine.folder else engine.environment  # a commit's variables point into our cache
    words = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    if not engine.release:
        program = "sh" if engine.kind == "command" else shlex.quote(engine.python or "python")
        comment = f" # with {' '.join(engine.text.splitlines())}"
        return " ".join([*words, program, script, comment])
    words.append("uv run --no-project")
    words += [f"--with '{requirement}'" for requirement in releases.requirements(engine)]
    if engine.python:
        words.append(f"--python {shlex.quote(engine.python)}")
    return " ".join([*words, "python", script])
