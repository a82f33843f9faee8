"""Collects the layers of every call from an engine's own profiler."""

import json
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from cliffless.measure.analysis import attribution
from cliffless.measure.engines import sampling
from cliffless.measure.engines.process import EngineError
from cliffless.measure.engines.subject import Subject, Worker
from cliffless.measure.records import OUTSIDE, Layer
from cliffless.measure.settings import Settings

_MOST_PASSES = 40


@dataclass
class Call:
    """One profiled call. Each step is a layer's key, its start within the call, its time and its operations."""

    ms: float
    steps: list[tuple[str, float, float, float]]
    outside_ms: float


@dataclass
class Profile:
    """Every call of one process, and what its layers are."""

    layers: dict[str, Layer]
    calls: list[Call]
    sizes: int
    averaged: bool
    """The engine tells only running means, so single calls are rough and must be averaged again."""
    steady: list[list[Call]]

    def times(self, passes: Sequence[Sequence[Call]]) -> dict[str, float]:
        """Return each layer's typical time in a pass."""
        totals = []
        for calls in passes:
            total = dict.fromkeys(self.layers, 0.0) | {OUTSIDE: sum(call.outside_ms for call in calls)}
            for key, _, ms, _ in (step for call in calls for step in call.steps):
                total[key] += ms
            totals.append(total)
        middle = fmean if self.averaged else _trimmed_mean
        return {key: max(middle([total[key] for total in totals]), 0) for key in totals[0]}

    def described(self, key: str) -> Layer:
        return self.layers.get(key) or Layer(OUTSIDE, OUTSIDE)


def profile_together(
    subjects: Sequence[Subject], settings: Settings, seconds: float, order: Sequence[int]
) -> list[Profile]:
    """Profile one fresh process of each subject. They take turns, as they do when they are timed."""
    with sampling.started(subjects, settings, order, profile=True) as workers:
        runs = min(settings.runs or _MOST_PASSES, 10 * _MOST_PASSES)
        sampling.take_turns(workers, seconds, runs, most_in_a_turn=5)
        return [collect(worker) for worker in workers]


def collect(worker: Worker) -> Profile:
    """End a worker's profiling, and return all its calls so far."""
    subject, reply = worker.subject, worker.ask("profile", "writing its profile")
    kind, entries = subject.engine.kind, reply["calls"]
    layers: dict[str, Layer] = {}
    try:
        if reply["trace"]:
            trace = Path(subject.engine.folder or "", reply["trace"])
            for entry, steps in zip(entries, _read_trace(trace, len(entries))):
                entry["layers"] = steps
        calls = [_call(entry, layers, kind) for entry in entries]
    except (AttributeError, KeyError, TypeError, ValueError, OSError) as error:
        cure = "a trace must be in ONNX Runtime's format" if reply["trace"] else "each layer needs a name and its ms"
        raise EngineError(f"{subject.engine.text} gave a profile that cannot be read ({error!r}); {cure}") from error
    if layers and subject.source:
        fused = {}
        if (worker.scratch / "optimized.onnx").exists():
            from cliffless.measure.inputs.onnx_graph import written_tensors

            fused = written_tensors(worker.scratch / "optimized.onnx")
        attribution.attribute(list(layers.values()), subject.source, kind, fused)
    for layer in layers.values():
        layer.op = layer.op or layer.name
    sizes = len(worker.shapes)
    passes = [calls[start : start + sizes] for start in range(0, len(calls), sizes)]
    averaged = any(step.get("averaged") for entry in entries[:1] for step in entry["layers"])
    return Profile(layers, calls, sizes, averaged, passes[1:][-len(worker.samples.passes) :] or passes)


def summarize(profiles: Sequence[Profile]) -> list[Layer]:
    """Return each layer with its first and steady times, over several processes of one subject."""
    profile = profiles[0]
    if not profile.layers:
        return []
    steady = [each.times(each.steady) for each in profiles]
    first = [each.times([each.calls[: each.sizes]]) for each in profiles]
    flops: Counter[str] = Counter()
    for key, _, _, operations in (step for call in profile.steady[-1] for step in call.steps):
        flops[key] += round(operations)
    return [
        replace(
            profile.described(key),
            ms=fmean(times[key] for times in steady if key in times),
            first_ms=fmean(times[key] for times in first if key in times),
            flops=flops[key] or None,
        )
        for key in steady[0]
    ]


def chrome_trace(profiles: Sequence[Profile], names: Sequence[str]) -> list[dict[str, Any]]:
    """Lay each engine's calls end to end as Chrome trace events, which Perfetto opens."""
    events: list[dict[str, Any]] = []
    for process, (profile, name) in enumerate(zip(profiles, names), 1):
        events.append({"ph": "M", "name": "process_name", "pid": process, "tid": 1, "args": {"name": name}})
        now, span = 0.0, {"ph": "X", "pid": process, "tid": 1}
        for index, call in enumerate(profile.calls):
            length = max([call.ms, *(start + max(ms, 0) for _, start, ms, _ in call.steps)])
            title = "first call" if index < profile.sizes else "call"
            events.append({**span, "cat": "Call", "name": title, "ts": now * 1e3, "dur": length * 1e3})
            for key, start, ms, _ in call.steps:
                layer = profile.layers[key]
                details = {"op": layer.op, "nodes": layer.nodes + layer.absorbed, "kernel": layer.kernel}
                timing = {"ts": (now + start) * 1e3, "dur": max(ms, 0) * 1e3}
                events.append({**span, "cat": "Layer", "name": layer.name, **timing, "args": details})
            now += length
    return events


def _trimmed_mean(values: Sequence[float]) -> float:
    """On a machine with a fast and a slow state, two sides' medians may land in different ones; their means cannot."""
    cut = math.ceil(len(values) / 10) if len(values) > 2 else 0
    return fmean(sorted(values)[cut : len(values) - cut])


def _figure(step: dict[str, Any], key: str) -> float:
    if not math.isfinite(value := float(step[key])):
        raise ValueError(f"{step.get('name', 'a layer')} has {value} as its {key}")
    return value


def _call(entry: dict[str, Any], layers: dict[str, Layer], kind: str) -> Call:
    steps, end = [], 0.0
    whole = entry["ms"] - sum(_figure(step, "profiler_ms") for step in entry["layers"] if "profiler_ms" in step)
    for step in (step for step in entry["layers"] if "profiler_ms" not in step):
        name, ms, listed = str(step["name"]), _figure(step, "ms"), step.get("nodes") or ()
        nodes = [listed] if isinstance(listed, str) else [str(node) for node in listed]
        op, kernel = str(step.get("op") or ""), str(step.get("kernel") or "")
        key = f"{name}\n{op}"
        layer = layers.setdefault(key, Layer(name, op, nodes, kernel=kernel, host=bool(step.get("host"))))
        if kernel not in layer.kernel.split(" + "):
            layer.kernel += f" + {kernel}"
        if step.get("live_bytes") is not None:
            layer.live_mb = max(layer.live_mb or 0, _figure(step, "live_bytes") / 2**20)
        start = _figure(step, "start_ms") if "start_ms" in step else end
        steps.append((key, start, ms, max(_figure(step, "flops"), 0) if step.get("flops") else 0))
        end = max(end, start + max(ms, 0))
    # ONNX Runtime's profiler does its own work between layers, so those gaps are not the model's time.
    inside = end - steps[0][1] if kind == "onnxruntime" and steps else sum(step[2] for step in steps)
    return Call(whole, steps, whole - inside)


def _read_trace(file: Path, expected: int) -> list[list[dict[str, Any]]]:
    """Split a trace in ONNX Runtime's format into the steps of each call."""
    events = json.loads(file.read_text("utf-8-sig", errors="replace"), strict=False)
    events = events["traceEvents"] if isinstance(events, dict) else events  # Chrome's format allows both
    starts = sorted(event["ts"] for event in events if event.get("name") == "model_run")[-expected:]
    if len(starts) < expected:
        raise ValueError(f"the trace holds {len(starts)} calls of {expected}")
    calls: list[list[dict[str, Any]]] = [[] for _ in starts]
    branches: list[tuple[float, dict[str, Any]]] = []
    nodes = (event for event in events if event.get("cat") == "Node" and "_fence_" not in event["name"])
    for event in sorted(nodes, key=lambda event: (event["ts"], -event["dur"])):
        index, details = bisect_right(starts, event["ts"]) - 1, event["args"]
        if index < 0:
            continue
        name, op = event["name"].removesuffix("_kernel_time"), details.get("op_name", "")
        provider = details.get("provider", "").removesuffix("ExecutionProvider")
        kernel = details.get("kernel", " ".join(filter(None, [provider, "NCHWc" * ("_nchwc" in name), op])))
        timing = {"ms": event["dur"] / 1e3, "start_ms": (event["ts"] - starts[index]) / 1e3}
        step = {**details, "name": name, "op": op, "kernel": kernel, **timing}
        # A branch or loop's event spans those of its body, whose time must not count twice.
        branches = [branch for branch in branches if branch[0] > event["ts"]]
        if branches:
            branches[-1][1]["ms"] -= step["ms"]
        if op in ("If", "Loop", "Scan"):
            branches.append((event["ts"] + event["dur"], step))
        calls[index].append(step)
    return calls
