"""Times a model across a range of sizes, and finds where its time is out of line with its work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import median

from cliffless.measure.engines.errors import RefusedError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.workers import fresh_worker
from cliffless.measure.inputs.axis_options import parse_axis
from cliffless.measure.records import Side
from cliffless.measure.settings import FinderSettings

LEAST_JUMP = 1.25
_LEAST_MS = 0.05  # below this, the caches and the timer decide
_NEIGHBOURS = 3  # the steps on each side of one that show how the work grows there
_HIGHEST_POWER = 3  # of a size, as the work on a volume has


@dataclass
class Point:
    """One size. `extent` is the product of all the axes that vary with it."""

    size: int
    extent: int
    ms: float = 0.0
    """The median, without the time in which other work had the CPU."""
    least_ms: float = 0.0
    wall_ms: float = 0.0
    """The plain median."""


@dataclass
class Jump:
    """A step between neighbouring sizes at which time rises far more than the work does, or falls."""

    from_size: int
    to_size: int
    time_ratio: float
    work_ratio: float

    @property
    def excess(self) -> float:
        return self.time_ratio / self.work_ratio if self.time_ratio > 1 else 1 / self.time_ratio


@dataclass
class SizeRange:
    """One engine across the range of `axis`."""

    axis: str
    points: list[Point]
    """In the order of the side's shapes."""
    refused: list[int] = field(default_factory=list)
    refusal: str = ""
    """What the engine said of the first size that it refused."""
    jumps: list[Jump] = field(default_factory=list)


def has_range(axes: Sequence[str]) -> bool:
    return any(parse_axis(text).is_range for text in axes)


def screen(subject: Subject, settings: FinderSettings) -> tuple[Subject, SizeRange]:
    """Return the subject without the sizes that it refuses, as a network that needs multiples of 32 does."""
    result = _planned(subject.axes)
    if subject.engine.kind == "command":
        return subject, result
    settings.progress(f"trying {len(result.points)} sizes on {subject.engine.text}")
    accepted = []
    with fresh_worker(subject, settings) as worker:
        for index, point in enumerate(result.points):
            try:
                worker.call([index], f"running at {result.axis}={point.size}")
                accepted.append(index)
            except RefusedError as error:
                result.refused.append(point.size)
                result.refusal = result.refusal or str(error)
    if not accepted:
        raise RefusedError(f"no size of the range runs: {result.refusal}")
    feeds = subject.settle_feeds()
    result.points = [result.points[index] for index in accepted]
    return replace(subject, feeds=[feeds[index] for index in accepted]), result


def add_times(result: SizeRange, side: Side) -> None:
    """Give each point its times from a side's samples, and find the jumps."""
    passes = side.passes
    waits = [each for process in side.processes for each in process.waits]
    if not waits:  # they were not recorded
        waits = [[0.0] * len(result.points)] * len(passes)
    for index, point in enumerate(result.points):
        point.wall_ms = median(times[index] for times in passes)
        point.least_ms = min(times[index] for times in passes)
        point.ms = median(times[index] - waited[index] for times, waited in zip(passes, waits, strict=True))
    result.jumps = find_jumps(result.points)


def find_jumps(points: Sequence[Point]) -> list[Jump]:
    """Return the jumps between neighbouring sizes, in the order of their work."""
    by_extent = {point.extent: point for point in points if min(point.least_ms, point.ms) > 0}
    steps = list(pairwise(by_extent[extent] for extent in sorted(by_extent)))
    powers = [math.log(after.ms / before.ms, after.extent / before.extent) for before, after in steps]
    jumps = []
    for index, (before, after) in enumerate(steps):
        work_ratio = (after.extent / before.extent) ** _power_of_work(powers, index)
        if _stands_above(after, before, work_ratio) or _stands_above(before, after, 1):
            jumps.append(Jump(before.size, after.size, after.ms / before.ms, work_ratio))
    return jumps


def _stands_above(slow: Point, quick: Point, work_ratio: float) -> bool:
    """The medians and the least times must agree, and the times must hardly overlap, so that noise makes no jump."""

    def is_far_above(ms: float, other_ms: float) -> bool:
        expected_ms = other_ms * work_ratio
        return ms > max(expected_ms * LEAST_JUMP, expected_ms + _LEAST_MS)

    is_apart = slow.least_ms > quick.ms * work_ratio
    return is_apart and is_far_above(slow.ms, quick.ms) and is_far_above(slow.least_ms, quick.least_ms)


def _power_of_work(powers: Sequence[float], step: int) -> float:
    """Work grows in proportion to the extent, or faster if the steps around show so, as attention's does."""
    around = [*powers[max(step - _NEIGHBOURS, 0) : step], *powers[step + 1 : step + 1 + _NEIGHBOURS]]
    return min(max(median(around), 1), _HIGHEST_POWER) if around else 2


def _planned(axes: Sequence[str]) -> SizeRange:
    """Return the points, along the first axis that has a range."""
    options = [parse_axis(text) for text in axes]
    sizes: dict[str, list[int]] = {}
    for option in options:
        sizes.setdefault(option.name, []).extend(option.sizes)
    axis = next(option.name for option in options if option.is_range)
    varying = zip(*(each for each in sizes.values() if len(each) > 1))
    extents = [math.prod(max(size, 1) for size in together) for together in varying]
    return SizeRange(axis, [Point(size, extent) for size, extent in zip(sizes[axis], extents)])
