"""Collects the layers of every call from an engine's own profiler."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from cliffless.measure.analysis import attribution
from cliffless.measure.analysis.onnxruntime_trace import read_trace
from cliffless.measure.engines import sampling
from cliffless.measure.engines.errors import EngineError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.workers import Worker
from cliffless.measure.inputs.graph import NamedNode
from cliffless.measure.records import OUTSIDE, Layer
from cliffless.measure.settings import FinderSettings

_USUAL_PASSES = 40
_MOST_PASSES = 400


@dataclass
class LayerRun:
    """One run of one layer. Its start counts from that of the call."""

    key: str
    start_ms: float
    ms: float
    flops: float

    @property
    def end_ms(self) -> float:
        return self.start_ms + max(self.ms, 0)


@dataclass
class Call:
    """One profiled call."""

    ms: float
    spans: list[LayerRun]
    outside_ms: float


@dataclass
class ProcessProfile:
    """Every call of one process, and what its layers are."""

    layers: dict[str, Layer]
    """By the key that their spans bear."""
    calls: list[Call]
    sizes: int
    """The number of calls in a pass."""
    averaged: bool
    """The engine tells only running means, so single calls are rough and must be averaged again."""
    steady: list[list[Call]]
    """The passes after the warm-up."""

    def times(self, passes: Sequence[Sequence[Call]]) -> dict[str, float]:
        """Return each layer's typical time in a pass."""
        totals = [self._totals(calls) for calls in passes]
        average = fmean if self.averaged else _trimmed_mean
        return {key: max(average([total[key] for total in totals]), 0) for key in totals[0]}

    def described(self, key: str) -> Layer:
        return self.layers.get(key) or Layer(OUTSIDE, OUTSIDE)

    def _totals(self, calls: Sequence[Call]) -> dict[str, float]:
        totals = dict.fromkeys([*self.layers, OUTSIDE], 0.0)
        for call in calls:
            totals[OUTSIDE] += call.outside_ms
            for span in call.spans:
                totals[span.key] += span.ms
        return totals


def profile_together(
    subjects: Sequence[Subject], settings: FinderSettings, seconds: float, order: Sequence[int]
) -> list[ProcessProfile]:
    """Profile one fresh process of each subject. They take turns, as they do when they are timed."""
    with sampling.started(subjects, settings, order, profile=True) as workers:
        runs = min(settings.runs or _USUAL_PASSES, _MOST_PASSES)
        sampling.take_turns(workers, seconds, runs, most_in_a_turn=5)
        return [collect(worker) for worker in workers]


def collect(worker: Worker) -> ProcessProfile:
    """End a worker's profiling, and return all its calls so far."""
    subject = worker.subject
    engine = subject.engine
    reply = worker.ask("profile", "writing its profile")
    entries = reply["calls"]
    layers: dict[str, Layer] = {}
    try:
        if reply["trace"]:
            traced = read_trace(Path(engine.folder or "", reply["trace"]), len(entries))
            for entry, steps in zip(entries, traced):
                entry["layers"] = steps
        calls = [_read_call(entry, layers, engine.kind) for entry in entries]
    except (AttributeError, KeyError, TypeError, ValueError, OSError) as error:
        cure = "a trace must be in ONNX Runtime's format" if reply["trace"] else "each layer needs a name and its ms"
        raise EngineError(f"{engine.text} gave a profile that cannot be read ({error!r}); {cure}") from error
    if layers and subject.source:
        attribution.attribute(list(layers.values()), subject.source, engine.kind, _fused_nodes(worker))
    for layer in layers.values():
        layer.op = layer.op or layer.name
    sizes = len(worker.shapes)
    passes = [calls[start : start + sizes] for start in range(0, len(calls), sizes)]
    steady = passes[1:][-worker.samples.pass_count :]
    averaged = bool(entries) and any(step.get("averaged") for step in entries[0]["layers"])
    return ProcessProfile(layers, calls, sizes, averaged, steady or passes)


def summarize(profiles: Sequence[ProcessProfile]) -> list[Layer]:
    """Return each layer with its first and steady times, over several processes of one subject."""
    profile = profiles[0]
    if not profile.layers:
        return []
    steady = [each.times(each.steady) for each in profiles]
    first = [each.times([each.calls[: each.sizes]]) for each in profiles]
    flops: Counter[str] = Counter()
    for call in profile.steady[-1]:
        for span in call.spans:
            flops[span.key] += round(span.flops)
    return [
        replace(
            profile.described(key),
            ms=fmean(times[key] for times in steady if key in times),
            first_ms=fmean(times[key] for times in first if key in times),
            flops=flops[key] or None,
        )
        for key in steady[0]
    ]


def _fused_nodes(worker: Worker) -> dict[str, NamedNode]:
    """Return the nodes of the optimised graph that ONNX Runtime's adapter saves, or none."""
    file = worker.scratch / "optimized.onnx"
    if not file.exists():
        return {}
    from cliffless.measure.inputs.onnx_graph import read_nodes

    return read_nodes(file)


def _read_call(entry: dict[str, Any], layers: dict[str, Layer], kind: str) -> Call:
    """Read one call as an adapter gave it (see docs/adapters.md), and add the layers that are new to `layers`."""
    spans = []
    end_ms = 0.0
    profiler_ms = 0.0
    for step in entry["layers"]:
        if "profiler_ms" in step:
            profiler_ms += _figure(step, "profiler_ms")
            continue
        span = LayerRun(
            key=_note_layer(step, layers),
            start_ms=_figure(step, "start_ms") if "start_ms" in step else end_ms,
            ms=_figure(step, "ms"),
            flops=max(_figure(step, "flops"), 0) if step.get("flops") else 0,
        )
        spans.append(span)
        end_ms = max(end_ms, span.end_ms)
    whole_ms = entry["ms"] - profiler_ms
    # ONNX Runtime's profiler does its own work between layers, so those gaps are not the model's time.
    inside_ms = end_ms - spans[0].start_ms if kind == "onnxruntime" and spans else sum(span.ms for span in spans)
    return Call(whole_ms, spans, whole_ms - inside_ms)


def _note_layer(step: dict[str, Any], layers: dict[str, Layer]) -> str:
    """Record what a step tells of its layer, and return that layer's key."""
    name = str(step["name"])
    op = str(step.get("op") or "")
    kernel = str(step.get("kernel") or "")
    listed = step.get("nodes") or ()
    nodes = [listed] if isinstance(listed, str) else [str(node) for node in listed]
    key = f"{name}\n{op}"
    layer = layers.setdefault(key, Layer(name, op, nodes, kernel=kernel, host=bool(step.get("host"))))
    if kernel not in layer.kernel.split(" + "):
        layer.kernel += f" + {kernel}"
    if step.get("live_bytes") is not None:
        layer.live_mb = max(layer.live_mb or 0, _figure(step, "live_bytes") / 2**20)
    return key


def _figure(step: dict[str, Any], key: str) -> float:
    value = float(step[key])
    if not math.isfinite(value):
        raise ValueError(f"{step.get('name', 'a layer')} has {value} as its {key}")
    return value


def _trimmed_mean(values: Sequence[float]) -> float:
    """On a machine with a fast and a slow state, two sides' medians may land in different ones; their means cannot."""
    cut = math.ceil(len(values) / 10) if len(values) > 2 else 0
    return fmean(sorted(values)[cut : len(values) - cut])
