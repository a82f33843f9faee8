"""What a bisection found, in words and as a report."""

from dataclasses import dataclass, field
from typing import Any

from cliffless.measure.analysis.compare import Comparison
from cliffless.measure.bisection.history import History
from cliffless.measure.bisection.journal import BisectionStep
from cliffless.measure.bisection.search import Change
from cliffless.measure.reports import report


@dataclass
class Outcome:
    steps: list[BisectionStep]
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
        lines = []
        count = len(self.changes)
        if count > 1:
            lines.append(f"The change came in {'two' if count == 2 else count} steps.")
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
        steps = [_step_content(step) for step in self.steps]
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


def _step_content(step: BisectionStep) -> dict[str, Any]:
    own = {key: value for key, value in vars(step).items() if key != "comparison"}
    evidence = report.comparison_content(step.comparison) if step.comparison else {"verdict": "skipped"}
    return own | evidence
