"""What a cliff probe finds, and the limits that it judges by."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cliffless.measure.records import Layer
from cliffless.measure.settings import FinderSettings

# A cliff is a figure over its limit.
LIMITS = {
    "first_call": 2.0,  # a ratio of times, as are the next three
    "sizes_in_turn": 1.25,
    "unseen_sizes": 1.5,
    "dynamic_against_static": 1.1,
    "memory_growth": 32.0,  # MiB
    "idle_spin": 10.0,  # milliseconds of CPU
}
_PROBE_SECONDS = 12.0
_SHOWN_LAYERS = 5


@dataclass
class Suspect:
    name: str
    op: str
    extra_ms: float
    share: float


@dataclass
class Finding:
    """One probe's result. `cliff` is None where the probe does not apply or cannot tell."""

    probe: str
    cliff: bool | None
    summary: str
    figure: float | None = None
    limit: float | None = None
    layers: list[Suspect] = field(default_factory=list)


def judged(probe: str, figure: float, summary: str, costly: bool = True) -> Finding:
    """Hold a figure against its probe's limit. A ratio must also be `costly`: more than any engine's caches cost."""
    over = figure > LIMITS[probe]
    if over and not costly:
        summary += " That is too little time to matter."
    return Finding(probe, over and costly, summary, figure, LIMITS[probe])


def suspects(extras: Sequence[tuple[Layer, float]]) -> list[Suspect]:
    """Return the few layers with the most extra milliseconds."""
    total = sum(max(extra, 0) for _, extra in extras)
    ranked = sorted(extras, key=lambda pair: -pair[1])[:_SHOWN_LAYERS]
    return [Suspect(layer.name, layer.op, extra, extra / total) for layer, extra in ranked if extra > total / 100]


def probe_seconds(settings: FinderSettings) -> float:
    """Return the time for the longest probe. The others take parts of it."""
    return settings.duration or _PROBE_SECONDS
