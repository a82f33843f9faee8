"""Profiles as a Chrome trace, which Perfetto opens."""

from collections.abc import Iterator, Sequence
from typing import Any

from cliffless.measure.analysis.profiling import ProcessProfile


def chrome_trace(profiles: Sequence[ProcessProfile], names: Sequence[str]) -> dict[str, Any]:
    """Return a trace in which each engine is a process, with its calls laid end to end."""
    events = []
    for process, (profile, name) in enumerate(zip(profiles, names), 1):
        track = {"pid": process, "tid": 1}
        events.append({"ph": "M", "name": "process_name", **track, "args": {"name": name}})
        events += [event | track for event in _events(profile)]
    return {"traceEvents": events}


def _events(profile: ProcessProfile) -> Iterator[dict[str, Any]]:
    now_ms = 0.0
    for index, call in enumerate(profile.calls):
        length_ms = max([call.ms, *(span.end_ms for span in call.spans)])
        yield _event("Call", "first call" if index < profile.sizes else "call", now_ms, length_ms)
        for span in call.spans:
            layer = profile.layers[span.key]
            details = {"op": layer.op, "nodes": layer.nodes + layer.absorbed, "kernel": layer.kernel}
            yield _event("Layer", layer.name, now_ms + span.start_ms, max(span.ms, 0)) | {"args": details}
        now_ms += length_ms


def _event(category: str, name: str, start_ms: float, ms: float) -> dict[str, Any]:
    return {"ph": "X", "cat": category, "name": name, "ts": start_ms * 1e3, "dur": ms * 1e3}
