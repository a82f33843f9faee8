"""Keeps each comparison of a bisection on disk, so that an interrupted one can go on."""

import contextlib
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cliffless.folders import cache_folder
from cliffless.formats.identifiers import is_package_folder
from cliffless.measure.analysis.compare import Comparison
from cliffless.measure.inputs.feeds import split_input
from cliffless.measure.reports import report
from cliffless.measure.reports.decoding import decode
from cliffless.measure.settings import FinderSettings

_VERSION = 1


@dataclass
class BisectionStep:
    """One version beside a baseline. A version that could not be built or run has an error instead."""

    purpose: str
    baseline: str
    version: str
    threshold: float
    comparison: Comparison | None = None
    error: str | None = None


class Journal:
    """The steps of one search. It serves only the same search, with the same settings, on unchanged files."""

    def __init__(
        self,
        identity: object,
        model: str,
        shapes: Sequence[str],
        inputs: Sequence[str],
        axes: Sequence[str],
        settings: FinderSettings,
    ) -> None:
        # A journal that an earlier release left is found only if these facts are spelt as they were then.
        facts = [_VERSION, identity, (model, shapes, inputs, *axes), _file_stamps(model, inputs)]
        spelt = ", ".join([*map(repr, facts), _spelt(settings)])
        key = hashlib.sha256(f"({spelt})".encode()).hexdigest()[:16]
        self._file = cache_folder() / "bisections" / f"{key}.json"
        self._steps: list[BisectionStep] = []
        with contextlib.suppress(OSError, ValueError):  # without a journal that can be read, start afresh
            self._steps = decode(list[BisectionStep], json.loads(self._file.read_bytes()))

    def find(self, purpose: str, baseline: str, version: str) -> BisectionStep | None:
        wanted = purpose, baseline, version
        return next((step for step in self._steps if (step.purpose, step.baseline, step.version) == wanted), None)

    def add(self, step: BisectionStep) -> None:
        self._steps.append(step)
        self.save()

    def save(self) -> None:
        self._file.parent.mkdir(exist_ok=True)
        report.write(self._steps, self._file)

    def delete(self) -> None:
        self._file.unlink(missing_ok=True)


def _spelt(settings: FinderSettings) -> str:
    """A longer --timeout is what lets a search go on after a hang, so it does not tell searches apart."""
    spelt = repr(replace(settings, timeout=0)).removeprefix("Finder")
    return f"{spelt} on {settings.cpus}" if settings.cpus else spelt


def _file_stamps(model: str, inputs: Sequence[str]) -> list[tuple[str, int, int]]:
    stamps = []
    members = sorted(Path(model).rglob("*")) if is_package_folder(model) else []
    for file in Path(model), *members, *(split_input(text)[1] for text in inputs):
        if os.path.isfile(file):
            status = file.stat()
            stamps.append((os.path.abspath(file), status.st_size, status.st_mtime_ns))
    return stamps
