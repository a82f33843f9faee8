"""How to measure: the options that the finder's commands share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class FinderSettings:
    """What is None is chosen by each command."""

    threads: int = 1
    runs: int | None = None
    warmup: int | None = None
    duration: float | None = None
    timeout: float = 120
    metric: str = "latency"
    threshold: float = 0.05
    progress: Callable[[str], None] = field(default=lambda text: None, compare=False, repr=False)
    cpus: tuple[int, ...] | None = field(default=None, repr=False)
    """Out of the repr, which names the journals of bisections."""

    def seconds(self, usual: float) -> float:
        """Return the time to sample for. A number of runs alone is not cut short."""
        return self.duration or (math.inf if self.runs else usual)

    def titled(self, title: str) -> "FinderSettings":
        """Return these settings, with a title before each message of progress."""
        return replace(self, progress=lambda text: self.progress(f"{title}: {text}"))
