"""The cliff probes that change the size of the inputs.

Each calls the model twice in a row at a size. Whatever the first call of such a pair costs extra is the price of
the change.
"""

import contextlib
import time
from dataclasses import dataclass, field, replace
from statistics import median

from cliffless.measure.analysis import profiling
from cliffless.measure.analysis.findings import LIMITS, Finding, Suspect, judged, probe_seconds, suspects
from cliffless.measure.analysis.isolation import each_twice
from cliffless.measure.engines.errors import EngineError, RefusedError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.workers import Worker, fresh_worker
from cliffless.measure.inputs.sizes import other_sizes
from cliffless.measure.inputs.specs import Feed, Shape
from cliffless.measure.settings import FinderSettings

_LEAST_MS = 0.1
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 15
_FEWEST_SWEPT_SIZES = 7
_MOST_REPEATED_PASSES = 100
_PROFILED_SIZES = 12


@dataclass
class SizeTrial:
    """What one process did when it repeated the given sizes, and then met many new ones."""

    repeated_passes: int
    growth_by_repeating_mb: float | None
    """None if the platform does not tell a process's memory."""
    growth_by_new_sizes_mb: float = 0.0
    feeds: list[Feed] = field(default_factory=list)
    """The sizes that the model accepted, starting with the largest."""
    pairs: list[list[float]] = field(default_factory=list)
    """The times of the first and the second call at each size after the largest."""


def sweep_sizes(subject: Subject, settings: FinderSettings) -> SizeTrial:
    """The largest size runs first, so that memory which only has to be big enough is not counted as growth."""
    feeds = _new_sizes(subject)
    with fresh_worker(subject, settings) as worker:
        sweep = _repeat_passes(worker, probe_seconds(settings) / 12)
        if feeds:
            worker.feed(feeds)
        deadline = time.monotonic() + probe_seconds(settings)
        after_largest_mb = None
        for index, feed in enumerate(feeds):
            with contextlib.suppress(RefusedError):  # a model may take only some multiples
                pair = worker.call([index, index])
                if sweep.feeds:
                    sweep.pairs.append(pair)
                else:
                    after_largest_mb = worker.phase().resident_mb
                sweep.feeds.append(feed)
            if len(sweep.feeds) >= _FEWEST_SWEPT_SIZES and time.monotonic() > deadline:
                break
        after_all_mb = worker.phase().resident_mb
    if sweep.pairs and after_largest_mb and after_all_mb:
        sweep.growth_by_new_sizes_mb = after_all_mb - after_largest_mb
    return sweep


def unseen_sizes(subject: Subject, settings: FinderSettings, sweep: SizeTrial) -> Finding:
    """Judge what the first call at a size costs, when the engine has never met that size."""
    if not sweep.pairs:
        return Finding("unseen_sizes", None, "The model takes only one size.")
    count = len(sweep.pairs)
    first_ms = sum(first for first, _ in sweep.pairs)
    second_ms = sum(second for _, second in sweep.pairs)
    typical_ratio = median(_ratio(first, second) for first, second in sweep.pairs)
    ratio = min(_ratio(first_ms, second_ms), typical_ratio)  # so that one interrupted call cannot make a cliff
    summary = f"The first call at each of {count} new sizes takes {ratio:.2f} times as long as the second."
    finding = judged("unseen_sizes", ratio, summary, costly=(first_ms - second_ms) / count > _LEAST_MS)
    if finding.cliff:
        few = sweep.feeds[: _PROFILED_SIZES + 1]
        finding.layers = _profile_pairs(replace(subject, feeds=few), settings, [0, 0], each_twice(range(1, len(few))))
    return finding


def memory_growth(sweep: SizeTrial, unseen: Finding) -> Finding:
    """Judge the memory that a sweep left behind. `unseen` has the layers that set themselves up at a new size."""
    if sweep.growth_by_repeating_mb is None:
        return Finding("memory_growth", None, "This platform does not tell a process's memory.")
    by_repeating = sweep.growth_by_repeating_mb
    by_new_sizes = sweep.growth_by_new_sizes_mb
    summary = f"Memory grows by {max(by_repeating, 0):.0f} MB over {sweep.repeated_passes} repeated passes"
    if sweep.pairs:
        summary += f", and by {max(by_new_sizes, 0):.0f} MB over {len(sweep.pairs)} new sizes after the largest"
    finding = judged("memory_growth", max(by_repeating, by_new_sizes), f"{summary}.")
    if by_new_sizes > LIMITS["memory_growth"] and unseen.layers:
        finding.layers = unseen.layers
        finding.summary += " The layers are those that set themselves up at each new size."
    return finding


def sizes_in_turn(subject: Subject, settings: FinderSettings, feeds: list[Feed]) -> Finding:
    """Judge what a change between sizes costs, when the engine has met them all before."""
    if len(feeds) < 2:
        return Finding("sizes_in_turn", None, "The model takes only one size.")
    subject = replace(subject, feeds=feeds)
    warm_up = list(range(len(feeds))) * 2
    pairs = each_twice(range(len(feeds)))
    changed_ms: list[float] = []  # for each round, the calls that followed another size
    same_ms: list[float] = []
    with fresh_worker(subject, settings) as worker:
        worker.call(warm_up)
        deadline = time.monotonic() + probe_seconds(settings) / 4
        for rounds in range(1, _MOST_ROUNDS + 1):
            times = worker.call(pairs)
            changed_ms.append(sum(times[0::2]))
            same_ms.append(sum(times[1::2]))
            if rounds >= _FEWEST_ROUNDS and time.monotonic() >= deadline:
                break
    ratio = median(map(_ratio, changed_ms, same_ms))
    extra_ms = (median(changed_ms) - median(same_ms)) / len(feeds)
    summary = f"With {len(feeds)} known sizes in turn, a call after another size"
    summary += f" takes {ratio:.2f} times as long as one after the same size."
    finding = judged("sizes_in_turn", ratio, summary, costly=extra_ms > _LEAST_MS)
    if finding.cliff:
        finding.layers = _profile_pairs(subject, settings, warm_up, pairs * 3)
    return finding


def _new_sizes(subject: Subject) -> list[Feed]:
    """Return the largest size, and then others that the subject is not fed anyway."""
    given = subject.settle_feeds()
    seen = [_shapes(feed) for feed in given]
    feeds = other_sizes(subject.specs or [], given[0])
    return feeds[:1] + [feed for feed in feeds[1:] if _shapes(feed) not in seen]


def _shapes(feed: Feed) -> list[Shape]:
    return [array.shape for array in feed.values()]


def _repeat_passes(worker: Worker, seconds: float) -> SizeTrial:
    worker.ask("sample", passes=3)
    before = worker.phase().resident_mb
    deadline = time.monotonic() + seconds
    passes = 0
    while passes < _MOST_REPEATED_PASSES and time.monotonic() < deadline:
        passes += len(worker.ask("sample", passes=2))
    after = worker.phase().resident_mb
    return SizeTrial(passes, after - before if after and before else None)


def _profile_pairs(subject: Subject, settings: FinderSettings, warm_up: list[int], pairs: list[int]) -> list[Suspect]:
    """Run the calls of `warm_up` and then of `pairs`, and return the layers that are slower in a pair's first."""
    try:
        with fresh_worker(subject, settings, profile=True) as worker:
            worker.call(warm_up + pairs)
            profile = profiling.collect(worker)
    except EngineError:
        return []
    if not profile.layers:
        return []
    calls = profile.calls[len(warm_up) :]
    first = profile.times([calls[0::2]])
    second = profile.times([calls[1::2]])
    count = len(pairs) // 2
    return suspects([(profile.described(key), (first[key] - second[key]) / count) for key in first])


def _ratio(first_ms: float, second_ms: float) -> float:
    return first_ms / max(second_ms, 1e-6)
