"""The commits of a repository, as a history to search."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from cliffless.errors import InputError
from cliffless.measure.bisection.builds import Build
from cliffless.measure.bisection.history import History
from cliffless.measure.bisection.repository import Repository
from cliffless.measure.engines.commands import quoted
from cliffless.measure.engines.engine import Engine, parse_engine
from cliffless.measure.engines.errors import EngineError


class Commits(History):
    """A version is a full commit hash. `build`, `engine` and `patterns` are as the user typed them."""

    def __init__(self, repo: Path, old: str, new: str, build: str, engine: str, patterns: Sequence[str]) -> None:
        self._build_command = build
        self._engine_text = engine
        self._patterns = patterns
        exists_only_once_built = "{worktree}" in engine and not engine.startswith("cmd:")
        if not exists_only_once_built and parse_engine(engine, patterns).release:
            raise InputError(f"--engine {engine} is a release, which no commit changes; drop its version")
        self._repository = Repository(repo)
        self._set_ends(old, new)
        self.parents = self._repository.parents(self.old, self.new)
        place = str(self._repository.git_folder)
        self.identity = place, build, self.old, self.new, self.flipped, engine, list(patterns)

    def title(self, version: str) -> str:
        return self._repository.title(version)

    def engine(self, version: str, progress: Callable[[str], None]) -> Engine:
        build = self._build(version)
        if not build.is_ready():
            progress(f"building {self.title(version)}")
            build.make()
        engine = self._engine_in(build.worktree)
        environment = build.environment
        if not engine.python:
            environment["PYTHONPATH"] = _python_path(build.worktree)
        text = f"{self._engine_text} at {version[:10]}"
        return replace(engine, text=text, folder=build.worktree, environment=environment | engine.environment)

    def verify(self, version: str, details: dict[str, str]) -> None:
        location = details.get("location")
        if location and not Path(location).resolve().is_relative_to(self._build(version).folder.resolve()):
            problem = f"{self._engine_text} ran from {location}, which is not in the commit's worktree"
            cure = "point it at the build, with env.PYTHONPATH={worktree}/... or @{worktree}/.venv/bin/python"
            raise EngineError(f"{problem}; {cure}")

    def _set_ends(self, old: str, new: str) -> None:
        first = self._repository.commit(old)
        second = self._repository.commit(new)
        if first == second:
            raise InputError(f"{old} and {new} are the same commit; give two different ones")
        bases = self._repository.merge_bases(first, second)
        if not bases:
            raise InputError(f"{old} and {new} share no history; in a shallow clone, fetch more of it")
        self.flipped = bases == [second]
        self.old, self.new = (second, first) if self.flipped else (first, second)
        self.bases = [base for base in bases if base != self.old]

    def _build(self, version: str) -> Build:
        return Build(self._repository, self._build_command, version)

    def _engine_in(self, worktree: Path) -> Engine:
        place = quoted(str(worktree)) if self._engine_text.startswith("cmd:") else str(worktree)
        try:
            return parse_engine(self._engine_text.replace("{worktree}", place), self._patterns)
        except InputError as error:  # such as an adapter that this commit lacks, so the commit is skipped
            raise EngineError(str(error)) from None


def _python_path(worktree: Path) -> str:
    """Put the worktree first. The user's own entries become absolute, since the worker starts elsewhere."""
    inherited = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return os.pathsep.join([str(worktree / "src"), str(worktree), *inherited])
