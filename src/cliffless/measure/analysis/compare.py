"""Decides whether one side is slower than another, and in which layers."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from cliffless.errors import InputError
from cliffless.measure.analysis import profiling, statistics
from cliffless.measure.analysis.agreement import FLOAT_TOLERANCE, Agreement, check_outputs
from cliffless.measure.analysis.blame import Row, blame, by_memory
from cliffless.measure.analysis.statistics import LOOKS, Estimate
from cliffless.measure.engines import sampling
from cliffless.measure.engines.errors import EngineError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.records import METRICS, Samples, Side
from cliffless.measure.settings import FinderSettings

DEFAULT_SECONDS = 40.0
_PAIR_SECONDS = 0.8
_PROFILED_PAIRS = 3
_PROFILED_PAIR_SECONDS = 0.4


@dataclass
class Metric:
    """One metric on both sides: milliseconds, or MiB for memory."""

    old: float
    new: float
    estimate: Estimate
    verdict: str


@dataclass
class Comparison:
    verdict: str
    metric: str
    metrics: dict[str, Metric]
    outputs: Agreement
    sides: list[Side]
    layers: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ranked_by: str = "latency"
    """The metric that orders the layers."""

    @property
    def estimate(self) -> Estimate:
        return self.metrics[self.metric].estimate


def compare(old: Subject, new: Subject, settings: FinderSettings, tolerance: float = FLOAT_TOLERANCE) -> Comparison:
    """Measure pairs of fresh processes until a look at the samples gives a verdict, or the time is spent."""
    if new is not old and (new.shapes, new.inputs, new.axes) == (old.shapes, old.inputs, old.axes):
        new.other_side = old
    agreement = _run_uncounted_pair([old, new], settings, tolerance)
    sides = _sample_pairs([old, new], settings)
    metrics = {name: _metric(sides, name, _paired(sides, name), settings) for name in _known_metrics(sides)}
    return Comparison(metrics[settings.metric].verdict, settings.metric, metrics, agreement, sides)


def add_layers(comparison: Comparison, old: Subject, new: Subject, settings: FinderSettings) -> None:
    """Profile both sides in further processes, and rank their layers."""
    seconds = min(_PROFILED_PAIR_SECONDS, (settings.duration or DEFAULT_SECONDS) / 20)
    rounds = []
    try:
        for _, order in zip(range(_PROFILED_PAIRS), sampling.balanced_orders(2)):
            settings.progress("profiling the layers")
            rounds.append(profiling.profile_together([old, new], settings, seconds, order))
            if not all(profile.layers for profile in rounds[0]):
                break
    except EngineError as error:
        comparison.notes.append(f"There are no layers, because {error}")
        return
    for side, profiles in zip(comparison.sides, zip(*rounds)):
        side.layers = profiling.summarize(profiles)
    _rank_layers(comparison)


def compare_saved(old: Side, new: Side, settings: FinderSettings) -> Comparison:
    """Compare two measurements that were taken apart."""
    sides = [old, new]
    if settings.metric not in _known_metrics(sides):
        raise InputError(f"one of the reports has no figure for {settings.metric}")
    identical = old.processes == new.processes
    metrics = {}
    for name in _known_metrics(sides):
        estimate = Estimate(1, 1, 1) if identical else statistics.unpaired(old.figures(name), new.figures(name))
        metrics[name] = _metric(sides, name, estimate, settings)
    agreement = Agreement(None, "not checked: reports do not hold outputs")
    comparison = Comparison(metrics[settings.metric].verdict, settings.metric, metrics, agreement, sides)
    comparison.notes.append("The two sides did not take turns, so a change in the machine's load counts as theirs.")
    _rank_layers(comparison)
    return comparison


def _run_uncounted_pair(subjects: Sequence[Subject], settings: FinderSettings, tolerance: float) -> Agreement:
    """Install releases, fill the page cache and the engines' own caches, and compare the outputs."""
    settings.progress("starting both sides")
    with sampling.started(subjects, settings, [0, 1]) as (old, new):
        names = (old.output_names() or new.output_names()) * len(old.shapes)
        agreement = check_outputs(old.outputs(), new.outputs(), names, tolerance)
        for worker in old, new:
            if settings.metric != "latency" and worker.samples.figure(settings.metric) is None:
                cure = "; capture it with a --parse group named first or mb" if worker.is_command else ""
                raise InputError(f"{worker.subject.engine.text} gives no figure for {settings.metric} here{cure}")
    return agreement


def _sample_pairs(subjects: Sequence[Subject], settings: FinderSettings) -> list[Side]:
    sides = [subject.side() for subject in subjects]
    budget = settings.duration or DEFAULT_SECONDS
    seconds, patience = _time_for_a_pair(settings, budget)
    start = time.monotonic()
    standing = ""
    for pairs, order in enumerate(sampling.balanced_orders(2), 1):
        settings.progress(f"measuring pair {pairs}{standing}")
        with sampling.started(subjects, settings, order) as workers:
            sampling.take_turns(workers, seconds, settings.runs, patience=patience)
            sampling.record(workers, sides)
        # Running out of time brings the next look forward; it never adds one.
        out_of_time = pairs >= LOOKS[0] and time.monotonic() - start >= budget
        if out_of_time or pairs == LOOKS[-1]:
            break
        if pairs in LOOKS:
            estimate = _paired(sides, settings.metric)
            if statistics.judge(estimate, settings.threshold, final=False) != "inconclusive":
                break
            standing = f", so far {estimate}"
    return sides


def _time_for_a_pair(settings: FinderSettings, budget: float) -> tuple[float, float]:
    """Return the seconds that one pair samples for, and how long it may go on if its passes are slow."""
    patience = budget / 12
    seconds = min(_PAIR_SECONDS, patience)
    if settings.metric != "latency":  # these have one value for each process, so processes matter more than turns
        seconds /= 4
        patience = 0
    if settings.runs and not settings.duration:
        seconds = math.inf
    return seconds, patience


def _known_metrics(sides: Sequence[Side]) -> list[str]:
    return [name for name in METRICS if all(side.figures(name) for side in sides)]


def _metric(sides: Sequence[Side], name: str, estimate: Estimate, settings: FinderSettings) -> Metric:
    old, new = (median(side.figures(name)) for side in sides)
    return Metric(old, new, estimate, statistics.judge(estimate, settings.threshold))


def _paired(sides: Sequence[Side], metric: str) -> Estimate:
    pairs = zip(sides[0].processes, sides[1].processes)
    return statistics.paired([_log_ratio(old, new, metric) for old, new in pairs])


def _log_ratio(old: Samples, new: Samples, metric: str) -> float:
    """For latency, each turn is set against the one beside it in time, which met the same machine."""
    if metric != "latency":
        return statistics.log_ratio(old.figure(metric) or 0, new.figure(metric) or 0)
    old_times = [median(map(sum, turn)) for turn in old.turns]
    new_times = [median(map(sum, turn)) for turn in new.turns]
    return median(map(statistics.log_ratio, old_times, new_times))


def _rank_layers(comparison: Comparison) -> None:
    old, new = comparison.sides
    metric = "latency" if comparison.metric == "memory" else comparison.metric
    verdict = comparison.metrics[metric].verdict
    comparison.layers = blame(old.layers, new.layers, verdict, first_call=metric == "first_call")
    comparison.ranked_by = metric
    if not comparison.layers:
        silent = " and ".join(dict.fromkeys(side.engine for side in (old, new) if not side.layers))
        comparison.notes.append(f"There are no layers, because none are reported by {silent}.")
    elif comparison.metric == "memory" and (ranked := by_memory(comparison.layers, comparison.verdict)):
        comparison.layers, comparison.ranked_by = ranked, "memory"
    elif comparison.metric == "memory":
        comparison.notes.append("The profilers put no change in memory down to a layer, so layers are ranked by time.")
    elif verdict in ("slower", "faster") and comparison.layers[0].share is None:
        comparison.notes.append("The change did not show under the profiler, so the layers do not explain it.")
