"""Runs a search with real comparisons."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cliffless.measure.analysis.compare import Comparison, add_layers, compare
from cliffless.measure.bisection.history import History
from cliffless.measure.bisection.journal import BisectionStep, Journal
from cliffless.measure.bisection.outcome import Outcome
from cliffless.measure.bisection.search import Change, Evidence, Search
from cliffless.measure.engines.errors import EngineError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.settings import FinderSettings


class Bisection:
    """One search of a history, on one model."""

    def __init__(
        self,
        history: History,
        model: str,
        shapes: Sequence[str],
        inputs: Sequence[str],
        axes: Sequence[str],
        settings: FinderSettings,
        announce: Callable[[BisectionStep, bool], None],
    ) -> None:
        """`announce` hears of each step, and whether it was resumed."""
        self._history = history
        self._model = model
        self._shapes = shapes
        self._inputs = inputs
        self._axes = axes
        self._settings = settings
        self._announce = announce
        self._journal = Journal(history.identity, model, shapes, inputs, axes, settings)
        self._subjects: dict[str, Subject] = {}
        self._steps: list[BisectionStep] = []

    def run(self, worse: bool) -> Outcome:
        """Search. `worse` says that the user's second end must be the slower one."""
        history = self._history
        threshold = self._settings.threshold
        ends = self._step(history.old, history.new, threshold, "ends").comparison
        assert ends
        search = Search(history.parents, self._probe, ends.verdict, ends.estimate.ratio, threshold)
        problem = self._problem_with_ends(ends, worse) or self._problem_with_merge_bases(search)
        if problem:
            return Outcome(self._steps, problem=problem)
        changes = search.changes(history.old, history.new)
        return Outcome(self._steps, changes, self._explain(changes[0], search.threshold))

    def finish(self) -> None:
        """Forget the journal, so that the same command measures anew."""
        self._journal.delete()

    def subject(self, version: str) -> Subject:
        """Return what runs the model at one version, which is installed or built on first use."""
        if version not in self._subjects:
            engine = self._history.engine(version, self._settings.progress)
            self._subjects[version] = Subject(engine, self._model, self._shapes, self._inputs, axes=self._axes)
        return self._subjects[version]

    def _problem_with_ends(self, ends: Comparison, worse: bool) -> str | None:
        problem = f"Nothing was searched: the later end against the earlier is {ends.verdict}, at {ends.estimate}."
        if ends.verdict == "same":
            return problem
        if ends.verdict == "inconclusive":
            return f"{problem} Try a quieter machine or a longer --duration."
        stated = "faster" if self._history.flipped else "slower"
        if worse and ends.verdict != stated:
            return f"{problem} To search for that, use --old and --new."
        return None

    def _problem_with_merge_bases(self, search: Search) -> str | None:
        history = self._history
        for base in history.bases:
            if search.has_changed(history.old, base, "merge base"):
                between = f"so the change lies between it and {history.title(history.old)}"
                return f"The merge base {history.title(base)} is already {search.direction}, {between}."
        return None

    def _explain(self, change: Change, threshold: float) -> Comparison | None:
        """Compare the two sides of a change, with their layers."""
        comparison = self._step(change.before, change.after, threshold, "confirm").comparison
        # One that was profiled before an interruption has its layers, or a note on why it has none.
        if comparison and not comparison.layers and not comparison.notes:
            add_layers(comparison, self.subject(change.before), self.subject(change.after), self._settings)
            self._journal.save()
        return comparison

    def _probe(self, baseline: str, version: str, threshold: float, purpose: str) -> Evidence:
        comparison = self._step(baseline, version, threshold, purpose).comparison
        return Evidence(comparison.verdict, comparison.estimate) if comparison else Evidence("skipped")

    def _step(self, baseline: str, version: str, threshold: float, purpose: str) -> BisectionStep:
        """Take a step from the journal, or else measure it."""
        kept = self._journal.find(purpose, baseline, version)
        step = kept or self._measure(BisectionStep(purpose, baseline, version, threshold))
        if not kept:
            self._journal.add(step)
        if step not in self._steps:
            self._steps.append(step)
            self._announce(step, kept is not None)
        return step

    def _measure(self, step: BisectionStep) -> BisectionStep:
        title = f"step {len(self._steps) + 1}, {self._history.title(step.version)}"
        settings = replace(self._settings.titled(title), threshold=step.threshold)
        try:
            comparison = compare(self.subject(step.baseline), self.subject(step.version), settings)
            for version, side in zip((step.baseline, step.version), comparison.sides):
                self._history.verify(version, side.details)
        except EngineError as error:
            if step.purpose == "ends":
                raise EngineError(f"both ends must run, but {error}") from error
            return replace(step, error=str(error))
        return replace(step, comparison=comparison)
