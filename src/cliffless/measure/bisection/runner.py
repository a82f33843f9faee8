"""Runs a search with real comparisons, and keeps each so that an interrupted one can go on."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cliffless.folders import cache_folder
from cliffless.measure.analysis.compare import Comparison, add_layers, compare
from cliffless.measure.bisection.history import History
from cliffless.measure.bisection.search import Change, Evidence, Search
from cliffless.measure.engines.process import EngineError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.inputs.feeds import split_input
from cliffless.measure.reports import report, saved
from cliffless.measure.settings import Settings

_JOURNAL_VERSION = 1


@dataclass
class Step:
    """One version beside a baseline. A version that could not be built or run has an error instead."""

    purpose: str
    baseline: str
    version: str
    threshold: float
    comparison: Comparison | None = None
    error: str | None = None


@dataclass
class Outcome:
    steps: list[Step]
    changes: list[Change] = field(default_factory=list)
    comparison: Comparison | None = None
    """The first change beside what came before it, with its layers."""
    problem: str | None = None
    """Why there was nothing to search for."""

    @property
    def culprit(self) -> str | None:
        return self.changes[0].culprit if self.changes else None

    def conclusion(self, history: History) -> list[str]:
        if self.problem:
            return [self.problem]
        count = len(self.changes)
        lines = [f"The change came in {'two' if count == 2 else count} steps."] * (count > 1)
        for index, change in enumerate(self.changes):
            if change.culprit:
                role = "A later step is" if index else "The culprit is"
                lines.append(f"{role} {history.title(change.culprit)}: {change.ratio:.3f}x its predecessor.")
            else:
                lines.append("Skips, noise or a gradual change hide the culprit. It is among:")
                lines += [f"  {history.title(version)}" for version in change.candidates]
        return lines

    def content(self, history: History) -> dict[str, Any]:
        """Return the keys that are a bisection's own in its report."""
        steps = []
        for step in self.steps:
            evidence = report.comparison_content(step.comparison) if step.comparison else {"verdict": "skipped"}
            steps.append({key: value for key, value in vars(step).items() if key != "comparison"} | evidence)
        return {
            "culprit": self.culprit,
            "candidates": self.changes[0].candidates if self.changes else [],
            "summary": "\n".join(self.conclusion(history)),
            "verdict": steps[0]["verdict"],
            "changes": self.changes,
            "ranked_by": self.comparison.ranked_by if self.comparison else None,
            "layers": self.comparison.layers if self.comparison else [],
            "steps": steps,
        }


class Bisection:
    def __init__(
        self,
        history: History,
        model: str,
        shapes: Sequence[str],
        inputs: Sequence[str],
        settings: Settings,
        announce: Callable[[Step, bool], None],
    ) -> None:
        """`announce` hears of each step, and whether it was resumed."""
        self._history, self._settings, self._announce = history, settings, announce
        self._work = model, shapes, inputs
        self._subjects: dict[str, Subject] = {}
        self._steps: list[Step] = []
        self._journal = cache_folder() / "bisections" / f"{self._key()}.json"
        self._kept: list[Step] = []
        with contextlib.suppress(OSError, ValueError):  # without a journal that can be read, start afresh
            self._kept = saved.decode(list[Step], json.loads(self._journal.read_bytes()))

    def run(self, worse: bool) -> Outcome:
        """Search. `worse` says that the user's second end must be the slower one."""
        history, outcome = self._history, Outcome(self._steps)
        ends = self._step(history.old, history.new, self._settings.threshold, "ends").comparison
        assert ends
        expected = ["faster" if history.flipped else "slower"] if worse else ["slower", "faster"]
        if ends.verdict not in expected:
            hint = " To search for that, use --old and --new." * (ends.verdict in ("slower", "faster"))
            cure = " Try a quieter machine or a longer --duration." * (ends.verdict == "inconclusive")
            found = f"{ends.verdict}, at {ends.estimate}"
            outcome.problem = f"Nothing was searched: the later end against the earlier is {found}.{hint}{cure}"
            return outcome
        search = Search(history.parents, self._probe, ends.verdict, ends.estimate.ratio, self._settings.threshold)
        for base in history.bases:
            if search.has_changed(history.old, base, "merge base"):
                between = f"so the change lies between it and {history.title(history.old)}"
                outcome.problem = f"The merge base {history.title(base)} is already {ends.verdict}, {between}."
                return outcome
        outcome.changes = search.changes(history.old, history.new)
        first = outcome.changes[0]
        outcome.comparison = self._step(first.before, first.after, search.threshold, "confirm").comparison
        if outcome.comparison and not outcome.comparison.layers and not outcome.comparison.notes:
            add_layers(outcome.comparison, self.subject(first.before), self.subject(first.after), self._settings)
            self._save()
        return outcome

    def finish(self) -> None:
        """Forget the journal, so that the same command measures anew."""
        self._journal.unlink(missing_ok=True)

    def subject(self, version: str) -> Subject:
        if version not in self._subjects:
            engine = self._history.engine(version, self._settings.progress)
            self._subjects[version] = Subject(engine, *self._work)
        return self._subjects[version]

    def _probe(self, baseline: str, version: str, threshold: float, purpose: str) -> Evidence:
        comparison = self._step(baseline, version, threshold, purpose).comparison
        return Evidence(comparison.verdict, comparison.estimate) if comparison else Evidence("skipped")

    def _step(self, baseline: str, version: str, threshold: float, purpose: str) -> Step:
        def among(steps: list[Step]) -> Step | None:
            return next(
                (each for each in steps if (each.purpose, each.baseline, each.version) == (purpose, baseline, version)),
                None,
            )

        if step := among(self._steps):
            return step
        resumed = among(self._kept)
        step = resumed or self._measure(Step(purpose, baseline, version, threshold))
        self._steps.append(step)
        if not resumed:
            self._kept.append(step)
            self._save()
        self._announce(step, resumed is not None)
        return step

    def _measure(self, step: Step) -> Step:
        title = f"step {len(self._steps) + 1}, {self._history.title(step.version)}"
        settings = replace(
            self._settings, threshold=step.threshold, progress=lambda text: self._settings.progress(f"{title}: {text}")
        )
        try:
            step.comparison = compare(self.subject(step.baseline), self.subject(step.version), settings)
            for version, side in zip((step.baseline, step.version), step.comparison.sides):
                self._history.verify(version, side.details)
        except EngineError as error:
            if step.purpose == "ends":
                raise EngineError(f"both ends must run, but {error}") from error
            step.comparison, step.error = None, str(error)
        return step

    def _save(self) -> None:
        self._journal.parent.mkdir(exist_ok=True)
        report.write(self._kept, self._journal)

    def _key(self) -> str:
        """A journal serves only the same search, with the same settings, on files that have not changed."""
        model, _, inputs = self._work
        files = [Path(model), *(split_input(text)[1] for text in inputs)]
        stamps = [
            (os.path.abspath(file), file.stat().st_size, file.stat().st_mtime_ns)
            for file in files
            if os.path.isfile(file)
        ]
        settings = replace(self._settings, timeout=0)
        facts = _JOURNAL_VERSION, self._history.identity, self._work, stamps, settings
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
