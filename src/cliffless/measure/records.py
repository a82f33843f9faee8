"""What is measured, in the form in which reports store it. Times are milliseconds and memory is in MiB.

A *call* runs the model once. A *pass* is one call at each size of the inputs. A *turn* is the passes that a process
runs before it leaves the CPU to another. A *side* is one engine on one model, and a comparison has an old and a new.
"""

from dataclasses import dataclass, field
from statistics import median

PHASES = ("start", "import", "load", "prepare", "first_call", "steady")
METRICS = ("latency", "first_call", "memory")
OUTSIDE = "(outside any layer)"
"""The name and operator of the row that holds the time which no layer accounts for."""


@dataclass
class Phase:
    """A phase's time, and the process's memory at its end. What the platform does not tell is None."""

    ms: float | None = None
    resident_mb: float | None = None
    peak_mb: float | None = None
    virtual_mb: float | None = None


@dataclass
class Samples:
    """Everything that one fresh process gave."""

    phases: dict[str, Phase] = field(default_factory=dict)
    first_ms: list[float] = field(default_factory=list)
    """The first pass, with one time for each size."""
    turns: list[list[list[float]]] = field(default_factory=list)
    """For each turn on the CPU, for each pass, one time for each size."""
    input_ms: float | None = None
    output_ms: float | None = None
    waits: list[list[float]] = field(default_factory=list)
    """Over a range of sizes: for each pass and size, the part of its time in which other work had the CPU."""

    @property
    def passes(self) -> list[list[float]]:
        return [times for turn in self.turns for times in turn]

    @property
    def pass_count(self) -> int:
        return sum(map(len, self.turns))

    def figure(self, metric: str) -> float | None:
        """Return this process's value of one of `METRICS`, if it has one."""
        if metric == "latency":
            return median(map(sum, self.passes)) if self.passes else None
        if metric == "first_call":
            return sum(self.first_ms) if self.first_ms else None
        sizes = [size for phase in self.phases.values() for size in (phase.peak_mb, phase.resident_mb) if size]
        return max(sizes, default=None)


@dataclass
class Layer:
    """One step of an engine, summed over the sizes of a pass."""

    name: str
    op: str
    nodes: list[str] = field(default_factory=list)
    """The model's nodes that the step computes."""
    absorbed: list[str] = field(default_factory=list)
    """Nodes that no step claims and that follow this one, so were presumably fused into it."""
    kernel: str = ""
    ms: float = 0.0
    first_ms: float = 0.0
    flops: float | None = None
    live_mb: float | None = None
    host: bool = False
    gflops: float | None = None
    share_of_limit: float | None = None


@dataclass
class Side:
    """One engine on one model."""

    engine: str
    model: str
    shapes: list[dict[str, list[int]]] = field(default_factory=list)
    details: dict[str, str] = field(default_factory=dict)
    processes: list[Samples] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    """In the order in which they ran, with the time outside any layer last."""
    limit_gflops: float | None = None

    @property
    def passes(self) -> list[list[float]]:
        return [times for process in self.processes for times in process.passes]

    def figures(self, metric: str) -> list[float]:
        """Return a metric's value in each process that has one."""
        return [value for process in self.processes if (value := process.figure(metric)) is not None]

    def figure(self, metric: str) -> float | None:
        """Return a metric's median over the processes."""
        values = self.figures(metric)
        return median(values) if values else None
