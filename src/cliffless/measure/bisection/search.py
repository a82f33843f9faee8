"""Finds where in a history a change came in, given a way to compare two versions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cliffless.measure.analysis.statistics import Estimate

_SMALLEST_STEP = 1 / 5  # of the whole change; less is drift, which every long history has
_MOST_CHANGES = 4


@dataclass(frozen=True)
class Evidence:
    """A comparison's outcome. The verdict "skipped" has no estimate."""

    verdict: str
    estimate: Estimate | None = None


# Compares (baseline, version) at a threshold, for a purpose.
Probe = Callable[[str, str, float, str], Evidence]


@dataclass
class Change:
    """One step of the change. Without a culprit, it lies in one of the candidates."""

    culprit: str | None
    candidates: list[str]
    before: str
    after: str
    ratio: float | None = None


@dataclass
class Search:
    """`parents` lists each version after its predecessors. `direction` and `whole` come from comparing the ends."""

    parents: Mapping[str, Sequence[str]]
    probe: Probe
    direction: str
    whole: float
    threshold: float
    _ancestors: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.threshold = max(self.threshold, math.expm1(abs(math.log(self.whole)) * _SMALLEST_STEP))
        # A set of versions is an integer with a bit for each, so histories of many thousands stay quick.
        self._bits = {version: 1 << index for index, version in enumerate(self.parents)}
        for version, parents in self.parents.items():
            self._ancestors[version] = self._bits[version]
            for parent in parents:
                self._ancestors[version] |= self._ancestors.get(parent, 0)

    def changes(self, old: str, new: str) -> list[Change]:
        """Return the first change after `old`, and the next ones for as long as more is left to explain."""
        found = [self._first_change(old, new)]
        while len(found) < _MOST_CHANGES and (start := found[-1].after) != new:
            if self.probe(start, new, self.threshold, "remainder").verdict != self.direction:
                break
            found.append(self._first_change(start, new))
        return found

    def has_changed(self, baseline: str, version: str, purpose: str = "candidate") -> bool | None:
        """Return None if the version cannot be built or run, or if noise hides the answer."""
        evidence = self.probe(baseline, version, self.threshold, purpose)
        if evidence.verdict in ("inconclusive", "skipped"):
            ends = (evidence.estimate.low, evidence.estimate.high) if evidence.estimate else (None,)
            return False if all(end and self._part(end) < 1 / 2 for end in ends) else None
        return evidence.verdict == self.direction

    def _first_change(self, old: str, new: str) -> Change:
        everything = suspects = self._ancestors[new] & ~self._ancestors.get(old, 0)
        first_changed = new
        answers: dict[str, bool | None] = {}
        while untested := [each for each in self._listed(suspects) if each != first_changed and each not in answers]:
            version = self._middle(untested, suspects, [each for each, answer in answers.items() if answer is None])
            answers[version] = self.has_changed(old, version)
            if answers[version]:
                first_changed, suspects = version, suspects & self._ancestors[version]
            elif answers[version] is not None:
                suspects &= ~self._ancestors[version]
        if suspects.bit_count() > 1:
            return Change(None, self._listed(suspects), old, first_changed)

        before = next(iter(self.parents[first_changed]), old)
        evidence = self.probe(before, first_changed, self.threshold, "confirm")
        if evidence.verdict == "skipped":  # a branch may start from a commit that was never in the range
            before, evidence = old, self.probe(old, first_changed, self.threshold, "confirm")
        if evidence.verdict == self.direction and evidence.estimate:
            return Change(first_changed, [first_changed], before, first_changed, evidence.estimate.ratio)
        # The change crept in, or noise misled a step. Trust only answers that were clear, and not the two refuted.
        last = new
        for version, answer in answers.items():
            estimate = self.probe(old, version, self.threshold, "candidate").estimate
            if estimate and version not in (before, first_changed):
                if answer and self._part(estimate.ratio) > 0.9:
                    last, everything = version, everything & self._ancestors[version]
                elif answer is False and self._part(estimate.ratio) < 0.1:
                    everything &= ~self._ancestors[version]
        return Change(None, self._listed(everything), old, last)

    def _middle(self, untested: list[str], suspects: int, skipped: list[str]) -> str:
        """Choose the version that halves the suspects, as git does, and shun the neighbours of skipped ones."""
        count = suspects.bit_count()

        def worth(version: str) -> tuple[int, int]:
            below = (self._ancestors[version] & suspects).bit_count()
            distances = [
                ((self._ancestors[version] ^ self._ancestors[each]) & suspects).bit_count() for each in skipped
            ]
            return min(below, count - below, *(2 * distance for distance in distances)), sum(distances)

        return max(untested, key=worth)

    def _listed(self, versions: int) -> list[str]:
        return [version for version, bit in self._bits.items() if versions & bit]

    def _part(self, ratio: float) -> float:
        return math.log(ratio) / math.log(self.whole)
