"""What a bisection searches: a history of versions, such as an engine's published releases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from packaging.version import Version

from cliffless.errors import InputError
from cliffless.measure.engines import releases
from cliffless.measure.engines.engine import Engine, parse_engine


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
    """The final releases of one package between two. A version is a requirement such as onnxruntime==1.20.1."""

    def __init__(self, old: str, new: str) -> None:
        ends = _read_ends(old, new)
        first, last = sorted(ends, key=lambda end: Version(end.release))
        between = releases.published(first, first.release, last.release)
        self._engines = {}
        for number in first.release, *between, last.release:
            text = first.text.replace(first.release, number, 1)
            self._engines[f"{first.package}=={number}"] = replace(first, release=number, text=text)
        versions = list(self._engines)
        self.old, self.new = versions[0], versions[-1]
        self.flipped = first is not ends[0]
        self.parents = {version: [before] for before, version in pairwise(versions)}
        self.identity = old, new

    def engine(self, version: str, progress: Callable[[str], None]) -> Engine:
        progress(f"setting up {version}")
        releases.interpreter(self._engines[version])
        return self._engines[version]


def _read_ends(old: str, new: str) -> list[Engine]:
    ends = [parse_engine(text) for text in (old, new) if "==" in text]
    if len(ends) < 2 or not all(end.release for end in ends):
        raise InputError("give two releases, as in onnxruntime==1.19.2, or two revisions with --repo")
    if replace(ends[0], text="", release="") != replace(ends[1], text="", release=""):
        raise InputError(f"{old} and {new} must differ only in their release; to set them side by side, use compare")
    if Version(ends[0].release) == Version(ends[1].release):
        raise InputError(f"both ends are {old}; give two different releases")
    return ends
