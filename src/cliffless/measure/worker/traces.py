"""Writes a runtime's own profile in the format that the finder reads."""

from __future__ import annotations

import json
import os
from typing import Any


def layer_event(name: str, start_us: float, duration_us: float, **details: Any) -> dict[str, Any]:
    return {"cat": "Node", "name": name, "ts": start_us, "dur": duration_us, "args": details}


def write_trace(folder: str, call_starts_us: list[float], layers: list[dict[str, Any]]) -> str:
    path = os.path.join(folder, "layers.json")
    with open(path, "w", encoding="utf-8") as file:
        json.dump([{"name": "model_run", "ts": start} for start in call_starts_us] + layers, file)
    return path
