"""Reads a profiler's trace in ONNX Runtime's format, which cliffless writes too. Its times are microseconds."""

import json
from bisect import bisect_right
from pathlib import Path
from typing import Any

_CONTROL_FLOW = ("If", "Loop", "Scan")


def read_trace(file: Path, count: int) -> list[list[dict[str, Any]]]:
    """Return the steps of each of the last `count` calls, as an adapter's `layers()` would give them."""
    content = json.loads(file.read_text("utf-8-sig", errors="replace"), strict=False)
    events = content["traceEvents"] if isinstance(content, dict) else content  # Chrome's format allows both
    starts = sorted(event["ts"] for event in events if event.get("name") == "model_run")[-count:]
    if len(starts) < count:
        raise ValueError(f"the trace holds {len(starts)} calls of {count}")
    calls: list[list[dict[str, Any]]] = [[] for _ in starts]
    enclosing: list[tuple[float, dict[str, Any]]] = []  # the branches and loops under way, each with its end
    nodes = (event for event in events if event.get("cat") == "Node" and "_fence_" not in event["name"])
    for event in sorted(nodes, key=lambda event: (event["ts"], -event["dur"])):
        index = bisect_right(starts, event["ts"]) - 1
        if index < 0:
            continue
        step = _step(event, starts[index])
        calls[index].append(step)
        # A branch or loop's event spans those of its body, whose time must not count twice.
        enclosing = [(end, outer) for end, outer in enclosing if end > event["ts"]]
        if enclosing:
            _, innermost = enclosing[-1]
            innermost["ms"] -= step["ms"]
        if step["op"] in _CONTROL_FLOW:
            enclosing.append((event["ts"] + event["dur"], step))
    return calls


def _step(event: dict[str, Any], call_start: float) -> dict[str, Any]:
    details = event["args"]
    name = event["name"].removesuffix("_kernel_time")
    op = details.get("op_name", "")
    provider = details.get("provider", "").removesuffix("ExecutionProvider")
    layout = "NCHWc" if "_nchwc" in name else ""
    return {
        **details,
        "name": name,
        "op": op,
        "kernel": details.get("kernel", " ".join(filter(None, [provider, layout, op]))),
        "ms": event["dur"] / 1e3,
        "start_ms": (event["ts"] - call_start) / 1e3,
    }
