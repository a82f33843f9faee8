"""Decides whether one side is slower than another, and in which layers."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import numpy as np

from cliffless.errors import InputError
from cliffless.measure.analysis import profiling, statistics
from cliffless.measure.analysis.blame import Row, blame, by_memory
from cliffless.measure.analysis.statistics import LOOKS, Estimate
from cliffless.measure.engines import sampling
from cliffless.measure.engines.process import EngineError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.inputs.feeds import Array
from cliffless.measure.records import METRICS, Samples, Side
from cliffless.measure.settings import Settings

DEFAULT_SECONDS = 40.0
_PAIR_SECONDS = 0.8
_PROFILED_PAIRS = 3
_FLOAT_TOLERANCE, _BYTE_TOLERANCE = 1e-3, 2


@dataclass
class Metric:
    """One metric on both sides: milliseconds, or MiB for memory."""

    old: float
    new: float
    estimate: Estimate
    verdict: str


@dataclass
class Agreement:
    """Whether the outputs agree. `difference` is the largest, over its output's largest magnitude."""

    agree: bool | None
    detail: str
    difference: float | None = None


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


def compare(old: Subject, new: Subject, settings: Settings) -> Comparison:
    """Measure pairs of fresh processes until a look gives a verdict or the time is spent."""
    subjects, sides = [old, new], [old.side(), new.side()]
    settings.progress("starting both sides")
    # This pair is not counted. It installs releases, and fills the page cache and the engines' own caches.
    with sampling.started(subjects, settings, [0, 1]) as workers:
        agreement = check_outputs(*(worker.outputs() for worker in workers))
        for worker in workers:
            if settings.metric != "latency" and worker.samples.figure(settings.metric) is None:
                cure = "; capture it with a --parse group named first or mb" * worker.is_command
                raise InputError(f"{worker.subject.engine.text} gives no figure for {settings.metric} here{cure}")

    budget = settings.duration or DEFAULT_SECONDS
    seconds, patience = min(_PAIR_SECONDS, budget / 12), budget / 12
    if settings.metric != "latency":  # these have one value for each process, so processes matter more than turns
        seconds, patience = seconds / 4, 0
    if settings.runs and not settings.duration:
        seconds = math.inf
    start, standing = time.monotonic(), ""
    for pairs, order in enumerate(sampling.balanced_orders(2), 1):
        settings.progress(f"measuring pair {pairs}{standing}")
        with sampling.started(subjects, settings, order) as workers:
            sampling.take_turns(workers, seconds, settings.runs, patience=patience)
            sampling.record(workers, sides)
        # Running out of time brings the next look forward; it never adds one.
        final = pairs == LOOKS[-1] or (pairs >= LOOKS[0] and time.monotonic() - start >= budget)
        if final or pairs in LOOKS:
            estimate = _paired(sides, settings.metric)
            standing = f", so far {estimate}"
            if final or statistics.judge(estimate, settings.threshold, final=False) != "inconclusive":
                break
    metrics = {name: _metric(sides, name, _paired(sides, name), settings) for name in _known(sides)}
    return Comparison(metrics[settings.metric].verdict, settings.metric, metrics, agreement, sides)


def add_layers(comparison: Comparison, old: Subject, new: Subject, settings: Settings) -> None:
    """Profile both sides in further processes, and rank their layers."""
    seconds, rounds = min(0.4, (settings.duration or DEFAULT_SECONDS) / 20), []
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
    _rank(comparison)


def compare_saved(old: Side, new: Side, settings: Settings) -> Comparison:
    """Compare two measurements that were taken apart."""
    sides = [old, new]
    if settings.metric not in _known(sides):
        raise InputError(f"one of the reports has no figure for {settings.metric}")
    metrics = {}
    for name in _known(sides):
        identical = old.processes == new.processes
        estimate = Estimate(1, 1, 1) if identical else statistics.unpaired(old.figures(name), new.figures(name))
        metrics[name] = _metric(sides, name, estimate, settings)
    agreement = Agreement(None, "not checked: reports do not hold outputs")
    comparison = Comparison(metrics[settings.metric].verdict, settings.metric, metrics, agreement, sides)
    comparison.notes.append("The two sides did not take turns, so a change in the machine's load counts as theirs.")
    _rank(comparison)
    return comparison


def static_twin(subject: Subject, folder: Path) -> Subject:
    """Return the subject with its model's inputs declared at the sizes that it is fed."""
    source = subject.source
    if not source:
        raise InputError(f"{subject.model}: --static needs an ONNX file, or a TFLite file and ai-edge-litert")
    if not any(spec.shape is None or spec.free_axes for spec in source.inputs):
        raise InputError(f"{subject.model} is static already: its inputs are {', '.join(map(str, source.inputs))}")
    feeds = subject.settle_feeds()
    if any(feed[name].shape != array.shape for feed in feeds for name, array in feeds[0].items()):
        raise InputError("a static twin has one size, so give --static one --shape")
    file = folder / f"static{source.suffix}"
    source.write_static(feeds[0], file)
    return replace(subject, model=f"{subject.model} (static)", file=file, specs=None)


def check_outputs(old: Sequence[Array], new: Sequence[Array]) -> Agreement:
    """Compare outputs in order. Floats agree within 0.1% of the largest magnitude, and bytes within two steps."""
    if not old or not new:
        return Agreement(None, "not checked: an engine returns none")
    if len(old) != len(new):
        return Agreement(False, f"differ: there are {len(old)} on the old side and {len(new)} on the new")
    worst, agree = 0.0, True
    for index, (before, after) in enumerate(zip(old, new)):
        if before.shape != after.shape:
            return Agreement(False, f"differ: output {index} has the shapes {before.shape} and {after.shape}")
        a, b = before.astype(np.float64), after.astype(np.float64)
        finite = np.isfinite(a) & np.isfinite(b)
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return Agreement(False, f"differ: output {index} has infinities or NaNs in other places")
        gap, scale = np.abs(a[finite] - b[finite]).max(initial=0), max(np.abs(a[finite]).max(initial=0), 0.01)
        steps = _BYTE_TOLERANCE if before.dtype.name.endswith("int8") else 0
        agree &= bool(gap <= (_FLOAT_TOLERANCE * scale if before.dtype.kind == "f" else steps))
        worst = max(worst, float(gap / scale))
    detail = f"{'agree' if agree else 'differ'}: the largest difference is {worst:.1e} of the largest value"
    return Agreement(agree, detail if worst else "agree exactly", worst)


def _known(sides: Sequence[Side]) -> list[str]:
    return [name for name in METRICS if all(side.figures(name) for side in sides)]


def _metric(sides: Sequence[Side], name: str, estimate: Estimate, settings: Settings) -> Metric:
    old, new = (median(side.figures(name)) for side in sides)
    return Metric(old, new, estimate, statistics.judge(estimate, settings.threshold))


def _paired(sides: Sequence[Side], metric: str) -> Estimate:
    return statistics.paired([_log_ratio(old, new, metric) for old, new in zip(sides[0].processes, sides[1].processes)])


def _log_ratio(old: Samples, new: Samples, metric: str) -> float:
    """For latency, each turn is set against the one beside it in time, which met the same machine."""
    if metric != "latency":
        return statistics.log_ratio(old.figure(metric) or 0, new.figure(metric) or 0)
    turns = zip(old.turns, new.turns)
    return median(statistics.log_ratio(median(map(sum, a)), median(map(sum, b))) for a, b in turns)


def _rank(comparison: Comparison) -> None:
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
