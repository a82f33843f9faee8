"""Summaries of samples, intervals on ratios, and the rule that turns them into a verdict.

The unit of evidence is a process, never a call: calls in one process share its memory layout and its moment,
so counting them as independent gives intervals that are far too narrow.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# The numbers of process pairs at which a comparison may stop. Each look spends an equal part of the error rate,
# so the chance that any interval misses the true ratio is at most ERROR_RATE however many are taken.
LOOKS = (5, 8, 12, 18, 30)
ERROR_RATE = 0.05
_TRIM_FROM = 8


@dataclass(frozen=True)
class Estimate:
    """New over old, with its interval. The ends are None when there is too little to tell."""

    ratio: float
    low: float | None
    high: float | None

    def __str__(self) -> str:
        interval = f" ({self.low:.3f} to {self.high:.3f})" if self.low and self.high else ""
        return f"{self.ratio:.3f}x{interval}"


def summarize(samples: Sequence[float]) -> dict[str, float]:
    """Describe a list of times."""
    values = np.asarray(samples, float)
    median, p90, p99 = np.percentile(values, [50, 90, 99])
    figures = {
        "mean": values.mean(),
        "deviation": values.std(ddof=1) if len(values) > 1 else 0,
        "geometric_mean": np.exp(np.log(values).mean()) if values.min() > 0 else 0,
        "median": median,
        "min": values.min(),
        "max": values.max(),
        "p90": p90,
        "p99": p99,
    }
    return {name: float(value) for name, value in figures.items()}


def log_ratio(old: float, new: float) -> float:
    """Return log(new / old), where a time too short for the clock counts as a nanosecond."""
    return math.log(max(new, 1e-6) / max(old, 1e-6))


def paired(log_ratios: Sequence[float]) -> Estimate:
    """Estimate a ratio from one log ratio for each pair of processes, at the confidence of one look.

    From eight pairs on, the outer fifth at each end is trimmed (Tukey and McLaughlin's interval), so that one
    disturbed process neither moves the estimate nor hides a change.
    """
    values = np.sort(log_ratios)
    count = len(values)
    cut = count // 5 if count >= _TRIM_FROM else 0
    kept = values[cut : count - cut]
    if count < 2:
        return Estimate(math.exp(kept.mean()), None, None)
    winsorized = np.clip(values, kept[0], kept[-1])
    standard_error = math.sqrt(winsorized.var() * count / (len(kept) * (len(kept) - 1)))
    critical_value = student_t(ERROR_RATE / len(LOOKS), len(kept) - 1)
    return _estimate(float(kept.mean()), critical_value * standard_error)


def unpaired(old: Sequence[float], new: Sequence[float]) -> Estimate:
    """Estimate a ratio from one figure for each process of two separate measurements (Welch's interval)."""
    sides = [np.array([log_ratio(1, value) for value in side]) for side in (old, new)]
    centre = float(sides[1].mean() - sides[0].mean())
    if min(len(old), len(new)) < 2:
        return Estimate(math.exp(centre), None, None)
    variances = [float(side.var(ddof=1)) / len(side) for side in sides]
    # The Welch-Satterthwaite degrees of freedom.
    spread = sum(variance**2 / (len(side) - 1) for variance, side in zip(variances, sides))
    freedom = max(int(sum(variances) ** 2 / spread), 1) if spread else 1
    return _estimate(centre, student_t(ERROR_RATE, freedom) * math.sqrt(sum(variances)))


def judge(estimate: Estimate, threshold: float, final: bool = True) -> str:
    """Return slower, faster, same or inconclusive. `threshold` is the least change that counts, such as 0.05.

    A change must reach the threshold, with an interval that excludes no change at all. While more samples can
    be had, the interval must also clear half the threshold. "Same" needs the whole interval inside the threshold.
    """
    if estimate.low is None or estimate.high is None:
        return "inconclusive"
    limit = 1 + threshold
    margin = 1 if final else math.sqrt(limit)
    if estimate.ratio >= limit and estimate.low > margin:
        return "slower"
    if estimate.ratio <= 1 / limit and estimate.high < 1 / margin:
        return "faster"
    return "same" if 1 / limit <= estimate.low and estimate.high <= limit else "inconclusive"


def student_t(outside: float, freedom: int) -> float:
    """Return the t that Student's distribution exceeds in magnitude with the probability `outside`."""
    # With t = sqrt(freedom) * tan(angle), the density is a power of the cosine, on a finite range.
    angles = np.linspace(0, math.pi / 2, 20001)
    density = np.cos(angles) ** (freedom - 1)
    inside = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return math.sqrt(freedom) * math.tan(np.interp(1 - outside, inside / inside[-1], angles))


def _estimate(centre: float, half_width: float) -> Estimate:
    """Turn an interval on the log of a ratio into one on the ratio."""
    half_width = min(half_width, 100)  # or the exponential could overflow
    return Estimate(math.exp(centre), math.exp(centre - half_width), math.exp(centre + half_width))
