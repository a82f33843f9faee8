"""What a bisection searches: an engine's published releases, or the commits of a repository."""

import hashlib
import os
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from packaging.version import Version

from cliffless.errors import InputError
from cliffless.folders import cache_folder
from cliffless.measure.engines import releases
from cliffless.measure.engines.engine import Engine, parse_engine
from cliffless.measure.engines.process import EngineError, supervised
from cliffless.measure.engines.subject import quoted
from cliffless.measure.inputs.files import user_path

# Inside a hook or `git rebase --exec`, these would point every git command at the user's own checkout.
_GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


class History(ABC):
    """The versions after `old`, up to `new`. `flipped` says that the user gave the ends the other way round."""

    old: str
    new: str
    flipped: bool
    parents: dict[str, list[str]]
    """Each version's predecessors, with every version listed after its own."""
    bases: Sequence[str] = ()
    """Where `old` is not an ancestor of `new`, the commits at which they parted."""
    identity: object
    """What tells this search from another."""

    @abstractmethod
    def engine(self, version: str, progress: Callable[[str], None]) -> Engine:
        """Return the engine at one version, or raise EngineError if it cannot be built."""

    def title(self, version: str) -> str:
        return version

    def verify(self, version: str, details: dict[str, str]) -> None:  # noqa: B027 (most histories have nothing to check)
        """Raise if the worker that described itself so did not run this version."""


class Releases(History):
    def __init__(self, old: str, new: str) -> None:
        ends = [parse_engine(text) for text in (old, new) if "==" in text]
        if len(ends) < 2 or not all(end.release for end in ends):
            raise InputError("give two releases, as in onnxruntime==1.19.2, or two revisions with --repo")
        if replace(ends[0], text="", release="") != replace(ends[1], text="", release=""):
            raise InputError(
                f"{old} and {new} must differ only in their release; to set them side by side, use compare"
            )
        if Version(ends[0].release) == Version(ends[1].release):
            raise InputError(f"both ends are {old}; give two different releases")
        self.flipped = Version(ends[0].release) > Version(ends[1].release)
        first, last = sorted(ends, key=lambda end: Version(end.release))
        numbers = [first.release, *releases.published(first, first.release, last.release), last.release]
        self._engines = {
            f"{first.package}=={number}": replace(
                first, release=number, text=first.text.replace(first.release, number, 1)
            )
            for number in numbers
        }
        names = list(self._engines)
        self.old, self.new, self.identity = names[0], names[-1], (old, new)
        self.parents = {name: [before] for before, name in pairwise(names)}

    def engine(self, version: str, progress: Callable[[str], None]) -> Engine:
        progress(f"setting up {version}")
        releases.interpreter(self._engines[version])
        return self._engines[version]


class Commits(History):
    """Each commit is checked out in a clone that borrows the repository's objects, so nothing is written there."""

    def __init__(self, repo: Path, old: str, new: str, build: str, engine: str, patterns: Sequence[str]) -> None:
        self._build, self._engine, self._patterns = build, engine, patterns
        inside = "{worktree}" in engine and not engine.startswith("cmd:")  # its files exist only after a build
        if not inside and parse_engine(engine, patterns).release:
            raise InputError(f"--engine {engine} is a release, which no commit changes; drop its version")
        self._repo = user_path(repo).absolute()
        try:
            self._objects = self._repo / _git(self._repo, "rev-parse", "--git-common-dir")
        except EngineError as error:
            raise InputError(f"--repo {repo} is not a git repository: {error}") from None
        self.old, self.new = self._commit(old), self._commit(new)
        if self.old == self.new:
            raise InputError(f"{old} and {new} are the same commit; give two different ones")
        try:
            bases = _git(self._repo, "merge-base", "--all", self.old, self.new).split()
        except EngineError:
            raise InputError(f"{old} and {new} share no history; in a shallow clone, fetch more of it") from None
        self.flipped = bases == [self.new]
        if self.flipped:
            self.old, self.new = self.new, self.old
        self.bases = [base for base in bases if base != self.old]
        lines = _git(self._repo, "rev-list", "--parents", "--topo-order", "--reverse", self.new, f"^{self.old}")
        self.parents = {commit: parents for commit, *parents in map(str.split, lines.splitlines())}
        self.identity = str(self._objects.resolve()), build, self.old, self.new, self.flipped, engine, list(patterns)
        key = hashlib.sha256(f"{self._objects.resolve()}\n{build}".encode()).hexdigest()[:12]
        self._builds = cache_folder() / "builds" / key

    def title(self, version: str) -> str:
        return _git(self._repo, "log", "-1", "--no-show-signature", "--format=%h %s", version)

    def engine(self, version: str, progress: Callable[[str], None]) -> Engine:
        tree = self._builds / version / "worktree"
        if not (tree.parent / "built").exists():
            progress(f"building {self.title(version)}")
            self._make(version, tree)
        place = quoted(str(tree)) if self._engine.startswith("cmd:") else str(tree)
        try:
            engine = parse_engine(self._engine.replace("{worktree}", place), self._patterns)
        except InputError as error:
            raise EngineError(str(error)) from None
        environment = self._environment(tree)
        if not engine.python:
            inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
            paths = [str(tree / "src"), str(tree), *(os.path.abspath(each) for each in inherited if each)]
            environment["PYTHONPATH"] = os.pathsep.join(paths)
        text = f"{self._engine} at {version[:10]}"
        return replace(engine, text=text, folder=tree, environment=environment | engine.environment)

    def verify(self, version: str, details: dict[str, str]) -> None:
        location = details.get("location")
        if location and not Path(location).resolve().is_relative_to((self._builds / version).resolve()):
            cure = "point it at the build, with env.PYTHONPATH={worktree}/... or @{worktree}/.venv/bin/python"
            raise EngineError(f"{self._engine} ran from {location}, which is not in the commit's worktree; {cure}")

    def _make(self, commit: str, tree: Path) -> None:
        shutil.rmtree(tree.parent, ignore_errors=True)
        tree.mkdir(parents=True)
        _git(tree, "clone", "--quiet", "--shared", "--no-checkout", str(self._objects), ".")
        _git(tree, "checkout", "--quiet", "--detach", commit)
        log = tree.parent / "build.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                self._build.replace("{worktree}", quoted(str(tree))) or "exit 0",
                shell=True,
                cwd=tree,
                env=_without_git_locations() | self._environment(tree),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            with supervised(process):
                status = process.wait()
        if status:
            ending = log.read_text(errors="replace").strip()[-600:]
            raise EngineError(f"the build of {commit[:10]} exited with {status}; see {log}\n{ending}".strip())
        (tree.parent / "built").touch()

    @staticmethod
    def _environment(tree: Path) -> dict[str, str]:
        """A commit of cliffless gets its own cache, or it might run what another commit compiled."""
        return {"CLIFFLESS_WORKTREE": str(tree), "CLIFFLESS_CACHE": str(tree.parent / "cache")}

    def _commit(self, revision: str) -> str:
        try:
            return _git(self._repo, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except EngineError:
            raise InputError(f"{revision} is not a commit in {self._repo}") from None


def _without_git_locations() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _GIT_LOCATIONS}


def _git(folder: Path, *arguments: str) -> str:
    if not shutil.which("git"):
        raise InputError("--repo needs git, which is not installed")
    command = ["git", "-C", str(folder), *arguments]
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="replace", env=_without_git_locations()
    )
    if done.returncode:
        raise EngineError(done.stderr.strip() or f"git {arguments[0]} failed")
    return done.stdout.strip()
