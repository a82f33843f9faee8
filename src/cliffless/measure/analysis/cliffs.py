"""Probes for the ways in which an engine's speed or memory collapses, and names the layers behind each."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from cliffless.measure.analysis import profiling
from cliffless.measure.analysis.compare import add_layers, compare, static_twin
from cliffless.measure.analysis.isolation import set_up_alone
from cliffless.measure.engines.engine import BUILT_IN
from cliffless.measure.engines.process import EngineError, RefusedError, scratch_folder
from cliffless.measure.engines.subject import Subject, Worker, fresh_worker
from cliffless.measure.inputs.feeds import Feed
from cliffless.measure.inputs.sizes import other_sizes
from cliffless.measure.records import OUTSIDE, Layer, Side
from cliffless.measure.settings import Settings

# A cliff is a figure over its limit. Ratios must also cost more than the caches of any engine do.
LIMITS = {
    "first_call": 2.0,
    "sizes_in_turn": 1.25,
    "unseen_sizes": 1.5,
    "dynamic_against_static": 1.1,
    "memory_growth": 32.0,
    "idle_spin": 10.0,
}
_LEAST_FIRST_MS, _LEAST_MS = 1.0, 0.1
_PROBE_SECONDS, _IDLE_SECONDS = 12.0, 0.2
_PROFILED_SIZES, _SHOWN_LAYERS = 12, 5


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


def find_cliffs(subject: Subject, side: Side, settings: Settings) -> list[Finding]:
    """Run every probe. `side` is the subject's benchmark, with its layers if it has any."""
    findings = [_first_call(side)]
    if subject.engine.kind == "command":
        return findings + [Finding(probe, None, "A command cannot be probed for this.") for probe in list(LIMITS)[1:]]
    given = subject.settle_feeds()
    sizes = other_sizes(subject.specs or [], given[0])
    settings.progress("probing unseen sizes and memory growth")
    unseen, growth, sizes = _unseen_sizes(subject, settings, sizes)
    smallest = sorted(sizes, key=lambda feed: sum(array.size for array in feed.values()))[:3]
    _look_outside(findings[0], replace(subject, feeds=given[:1]), side, settings)
    _look_outside(unseen, replace(subject, feeds=smallest), side, settings)
    settings.progress("probing sizes in turn")
    findings += [_sizes_in_turn(subject, settings, given if len(given) > 1 else sizes[1:6]), unseen]
    settings.progress("probing dynamic against static")
    findings += [_dynamic(replace(subject, feeds=given[:1]), settings), growth]
    settings.progress("probing idle spin")
    return [*findings, _idle_spin(subject, settings)]


def _finding(probe: str, figure: float, summary: str, costly: bool = True) -> Finding:
    over = figure > LIMITS[probe]
    summary += " That is too little time to matter." * (over and not costly)
    return Finding(probe, over and costly, summary, figure, LIMITS[probe])


def _suspects(extras: Sequence[tuple[Layer, float]]) -> list[Suspect]:
    total = sum(max(extra, 0) for _, extra in extras)
    ranked = sorted(extras, key=lambda pair: -pair[1])[:_SHOWN_LAYERS]
    return [Suspect(layer.name, layer.op, extra, extra / total) for layer, extra in ranked if extra > total / 100]


def _look_outside(finding: Finding, subject: Subject, side: Side, settings: Settings) -> None:
    """Where the profiler puts most of a cost outside its layers, look for it by running each layer alone."""
    hidden = finding.layers and finding.layers[0].op == OUTSIDE and finding.layers[0].share > 1 / 2
    if not hidden or subject.engine.kind not in BUILT_IN or not subject.source:
        return
    settings.progress("running each layer alone")
    with contextlib.suppress(EngineError):
        if extras := set_up_alone(subject, side.layers, settings, _seconds(settings) / 2):
            finding.layers[:] = _suspects(extras)  # in place, since memory growth may share the list
            kinds: dict[str, float] = defaultdict(float)
            for layer, extra in extras:
                kinds[layer.op] += max(extra, 0)
            op, total = max(kinds, key=kinds.__getitem__), sum(kinds.values()) or 1
            finding.summary += f" Its profiler does not see this, so {len(extras)} layers ran alone:"
            finding.summary += f" {op} layers pay {kinds[op] / total:.0%} of their set-up."


def _first_call(side: Side) -> Finding:
    first, steady = side.figure("first_call"), side.figure("latency")
    if first is None or not steady:
        return Finding("first_call", None, "The engine does not tell its first call.")
    summary = (
        f"The first call takes {first / steady:.2f} times as long as later ones ({first:.3g} against {steady:.3g} ms)."
    )
    finding = _finding("first_call", first / steady, summary, first - steady > _LEAST_FIRST_MS)
    if finding.cliff:
        finding.layers = _suspects([(layer, layer.first_ms - layer.ms) for layer in side.layers])
    return finding


def _sizes_in_turn(subject: Subject, settings: Settings, sizes: list[Feed]) -> Finding:
    if len(sizes) < 2:
        return Finding("sizes_in_turn", None, "The model takes only one size.")
    indexes = list(range(len(sizes)))
    twice = [index for index in indexes for _ in range(2)]
    with fresh_worker(replace(subject, feeds=sizes), settings) as worker:
        worker.ask("call", order=indexes * 2)
        rounds: list[list[float]] = []
        start = time.monotonic()
        while len(rounds) < 3 or (len(rounds) < 15 and time.monotonic() - start < _seconds(settings) / 4):
            rounds.append(worker.ask("call", order=twice))
    changed, same = (median(sum(times[parity::2]) for times in rounds) / len(sizes) for parity in (0, 1))
    ratio = median(sum(times[::2]) / max(sum(times[1::2]), 1e-6) for times in rounds)
    summary = f"With {len(sizes)} known sizes in turn, a call after another size"
    summary += f" takes {ratio:.2f} times as long as one after the same size."
    finding = _finding("sizes_in_turn", ratio, summary, changed - same > _LEAST_MS)
    if finding.cliff:
        finding.layers = _profile_pairs(subject, settings, sizes, indexes * 2, twice * 3)
    return finding


def _unseen_sizes(subject: Subject, settings: Settings, sizes: list[Feed]) -> tuple[Finding, Finding, list[Feed]]:
    """The largest size runs first, so that memory which only has to be big enough is not counted as growth."""
    with fresh_worker(subject, settings) as worker:
        leak = _growth_at_one_size(worker, settings)
        given = subject.settle_feeds()
        seen = [[array.shape for array in feed.values()] for feed in given]
        sizes = sizes[:1] + [feed for feed in sizes[1:] if [array.shape for array in feed.values()] not in seen]
        accepted: dict[int, list[float]] = {}
        if sizes:
            worker.feed(sizes)
        start, before = time.monotonic(), None
        for index in range(len(sizes)):
            with contextlib.suppress(RefusedError):  # a model may take only some multiples
                accepted[index] = worker.ask("call", order=[index, index])
                before = worker.phase().resident_mb if len(accepted) == 1 else before
            if len(accepted) > 6 and time.monotonic() - start > _seconds(settings):
                break
        after = worker.phase().resident_mb
    sizes, pairs = [sizes[index] for index in accepted], list(accepted.values())[1:]
    unseen = Finding("unseen_sizes", None, "The model takes only one size.")
    if count := len(pairs):
        # The lower of the two, so that one interrupted call cannot make a cliff.
        first, second = map(sum, zip(*pairs))
        ratio = min(first / max(second, 1e-6), median(a / max(b, 1e-6) for a, b in pairs))
        summary = f"The first call at each of {count} new sizes takes {ratio:.2f} times as long as the second."
        unseen = _finding("unseen_sizes", ratio, summary, (first - second) / count > _LEAST_MS)
        if unseen.cliff:
            few = sizes[: _PROFILED_SIZES + 1]
            twice = [index for index in range(1, len(few)) for _ in range(2)]
            unseen.layers = _profile_pairs(subject, settings, few, [0, 0], twice)
    if leak is None:
        return unseen, Finding("memory_growth", None, "This platform does not tell a process's memory."), sizes
    over_sizes = after - before if count and after and before else 0.0
    summary = f"Memory grows by {max(leak[0], 0):.0f} MB over {leak[1]} repeated passes"
    summary += f", and by {max(over_sizes, 0):.0f} MB over {count} new sizes after the largest." if count else "."
    growth = _finding("memory_growth", max(leak[0], over_sizes), summary)
    if over_sizes > LIMITS["memory_growth"] and unseen.layers:
        growth.layers = unseen.layers
        growth.summary += " The layers are those that set themselves up at each new size."
    return unseen, growth, sizes


def _growth_at_one_size(worker: Worker, settings: Settings) -> tuple[float, int] | None:
    worker.ask("sample", passes=3)
    before, start, passes = worker.phase().resident_mb, time.monotonic(), 0
    while passes < 100 and time.monotonic() - start < _seconds(settings) / 12:
        passes += len(worker.ask("sample", passes=2))
    after = worker.phase().resident_mb
    return (after - before, passes) if after and before else None


def _profile_pairs(
    subject: Subject, settings: Settings, sizes: list[Feed], lead: list[int], twice: list[int]
) -> list[Suspect]:
    """Run `lead`, then the pairs in `twice`, and return the layers that are slower in a pair's first call."""
    try:
        with fresh_worker(replace(subject, feeds=sizes), settings, profile=True) as worker:
            worker.ask("call", order=lead + twice)
            profile = profiling.collect(worker)
    except EngineError:
        return []
    calls, count = profile.calls[len(lead) :], len(twice) // 2
    first = profile.times([calls[::2]])
    second = profile.times([calls[1::2]])
    return (
        _suspects([(profile.described(key), (first[key] - second[key]) / count) for key in first])
        if profile.layers
        else []
    )


def _dynamic(subject: Subject, settings: Settings) -> Finding:
    probe = "dynamic_against_static"
    if not subject.source or not any(spec.shape is None or spec.free_axes for spec in subject.source.inputs):
        return Finding(
            probe, None, "The model is static." if subject.source else "No static twin can be made of this file."
        )
    settings = replace(settings, duration=_seconds(settings) / 2, threshold=LIMITS[probe] - 1, metric="latency")
    with contextlib.ExitStack() as stack:
        twin = static_twin(subject, scratch_folder(stack))
        result = compare(twin, subject, settings)
        summary = f"Declared dynamic, the model takes {result.estimate} the time of its static twin"
        if result.verdict == "inconclusive" and (result.estimate.high or math.inf) > LIMITS[probe]:
            return Finding(
                probe, None, f"{summary}, which is too noisy to judge.", result.estimate.ratio, LIMITS[probe]
            )
        finding = _finding(probe, result.estimate.ratio, f"{summary}.")
        if finding.cliff:
            add_layers(result, twin, subject, settings)
            finding.layers = _suspects([(Layer(row.name, row.op), row.change_ms) for row in result.layers])
    return finding


def _idle_spin(subject: Subject, settings: Settings) -> Finding:
    threads = max(settings.threads, 2)  # one thread has no pool to spin
    with fresh_worker(subject, replace(settings, threads=threads)) as worker:
        spent = median(worker.ask("idle", seconds=_IDLE_SECONDS) for _ in range(3))
    summary = (
        f"With {threads} threads, it burns {spent:.1f} ms of CPU in the {_IDLE_SECONDS * 1e3:.0f} ms after a call."
    )
    return _finding("idle_spin", spent, summary)


def _seconds(settings: Settings) -> float:
    return settings.duration or _PROBE_SECONDS
