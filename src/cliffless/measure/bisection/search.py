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
    """For each version, the set of itself and all that came before it."""

    def __post_init__(self) -> None:
        smallest_step = math.expm1(abs(math.log(self.whole)) * _SMALLEST_STEP)
        self.threshold = max(self.threshold, smallest_step)
        # A set of versions is an integer with a bit for each, so histories of many thousands stay quick.
        self._bits = {version: 1 << index for index, version in enumerate(self.parents)}
        for version, parents in self.parents.items():
            self._ancestors[version] = self._bits[version]
            for parent in parents:
                self._ancestors[version] |= self._ancestors.get(parent, 0)

    def changes(self, old: str, new: str) -> list[Change]:
        """Return the first change after `old`, and the next ones for as long as more is left to explain."""
        found = [self._first_change(old, new)]
        while len(found) < _MOST_CHANGES and found[-1].after != new:
            start = found[-1].after
            if self.probe(start, new, self.threshold, "remainder").verdict != self.direction:
                break
            found.append(self._first_change(start, new))
        return found

    def has_changed(self, baseline: str, version: str, purpose: str = "candidate") -> bool | None:
        """Return None if the version cannot be built or run, or if noise hides the answer."""
        evidence = self.probe(baseline, version, self.threshold, purpose)
        if evidence.verdict not in ("inconclusive", "skipped"):
            return evidence.verdict == self.direction
        # Noise does not matter if even the far end of the interval is under half of the whole change.
        estimate = evidence.estimate
        if estimate and all(end and self._part(end) < 1 / 2 for end in (estimate.low, estimate.high)):
            return False
        return None

    def _first_change(self, old: str, new: str) -> Change:
        suspects, first_changed, answers = self._narrow(old, new)
        if suspects.bit_count() > 1:
            return Change(None, self._listed(suspects), old, first_changed)
        before, evidence = self._confirm(old, first_changed)
        if evidence.verdict == self.direction and evidence.estimate:
            return Change(first_changed, [first_changed], before, first_changed, evidence.estimate.ratio)
        # The change crept in, or noise misled a step. Either way, the two answers that met here are refuted.
        answers.pop(before, None)
        answers.pop(first_changed, None)
        return self._range_by_clear_answers(old, new, answers)

    def _narrow(self, old: str, new: str) -> tuple[int, str, dict[str, bool | None]]:
        """Test versions until none is left. Return the suspects, the first version known to differ, and the answers."""
        suspects = self._between(old, new)
        first_changed = new
        answers: dict[str, bool | None] = {}
        while untested := [each for each in self._listed(suspects) if each != first_changed and each not in answers]:
            skipped = [each for each, answer in answers.items() if answer is None]
            version = self._middle(untested, suspects, skipped)
            answers[version] = self.has_changed(old, version)
            if answers[version]:
                first_changed = version
                suspects &= self._ancestors[version]
            elif answers[version] is False:
                suspects &= ~self._ancestors[version]
        return suspects, first_changed, answers

    def _confirm(self, old: str, culprit: str) -> tuple[str, Evidence]:
        """Compare the culprit with its first parent. Return the baseline that served, and the outcome."""
        parent = next(iter(self.parents[culprit]), old)
        evidence = self.probe(parent, culprit, self.threshold, "confirm")
        if evidence.verdict == "skipped":  # a branch may start from a commit that was never in the range
            return old, self.probe(old, culprit, self.threshold, "confirm")
        return parent, evidence

    def _range_by_clear_answers(self, old: str, new: str, answers: Mapping[str, bool | None]) -> Change:
        """Narrow the range again, trusting only versions that showed nearly all of the change or nearly none."""
        suspects = self._between(old, new)
        last = new
        for version, answer in answers.items():
            estimate = self.probe(old, version, self.threshold, "candidate").estimate
            if estimate and answer and self._part(estimate.ratio) > 0.9:
                last = version
                suspects &= self._ancestors[version]
            elif estimate and answer is False and self._part(estimate.ratio) < 0.1:
                suspects &= ~self._ancestors[version]
        return Change(None, self._listed(suspects), old, last)

    def _middle(self, untested: list[str], suspects: int, skipped: list[str]) -> str:
        """Choose the version that halves the suspects, as git does, and shun the neighbours of skipped ones."""
        count = suspects.bit_count()

        def distance(one: str, other: str) -> int:
            return ((self._ancestors[one] ^ self._ancestors[other]) & suspects).bit_count()

        def worth(version: str) -> tuple[int, int]:
            below = (self._ancestors[version] & suspects).bit_count()
            distances = [distance(version, each) for each in skipped]
            balance = min(below, count - below, *(2 * each for each in distances))
            return balance, sum(distances)

        return max(untested, key=worth)

    def _between(self, old: str, new: str) -> int:
        return self._ancestors[new] & ~self._ancestors.get(old, 0)

    def _listed(self, versions: int) -> list[str]:
        return [version for version, bit in self._bits.items() if versions & bit]

    def _part(self, ratio: float) -> float:
        """Return how much of the whole change a ratio is."""
        return math.log(ratio) / math.log(self.whole)
