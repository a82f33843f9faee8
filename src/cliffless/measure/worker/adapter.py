"""Drives an adapter, and takes every timing. Each public method of `AdapterDriver` is a request."""

from __future__ import annotations

import gc
import importlib.util
import math
import os
import sys
import time
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import USER_ADAPTER
from .memory import megabytes

_SETTLE_STEP_SECONDS = 0.004
_SETTLE_STEPS = 60


class AdapterDriver:
    def __init__(self) -> None:
        self._clock = time.perf_counter
        self._feeds: list[dict[str, Any]] = []
        self._log: list[dict[str, Any]] | None = None

    def start(self, adapter: str) -> dict[str, Any]:
        """Import the adapter, and with it the engine."""
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then uses its silent stub
        folder, file = os.path.split(adapter)
        built_in = folder == os.path.dirname(__file__)
        if not built_in:
            sys.path.insert(0, folder)
        name = f"{__package__}.{os.path.splitext(file)[0]}" if built_in else USER_ADAPTER
        spec = importlib.util.spec_from_file_location(name, adapter)
        assert spec and spec.loader
        self._module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        before = megabytes()
        start = self._clock()
        spec.loader.exec_module(self._module)
        phases = {"start": before, "import": self._phase(start)}
        if not callable(getattr(self._module, "load", None)):
            raise RuntimeError("an adapter must define load(model, settings), which returns an object with run(feed)")
        self._clock = getattr(self._module, "clock", self._clock)
        return phases

    def load(self, model: str, threads: int, profile: bool, options: dict[str, str], scratch: str) -> dict[str, Any]:
        """Load and prepare the model. The adapter marks the border between the two by calling `loaded`."""
        phases: dict[str, Any] = {}
        start = self._clock()

        def loaded() -> None:
            nonlocal start
            if not phases:
                phases["load"] = self._phase(start)
                start = self._clock()

        settings = SimpleNamespace(threads=threads, profile=profile, options=options, scratch=scratch, loaded=loaded)
        self._engine = self._module.load(model, settings)
        phases["prepare" if phases else "load"] = self._phase(start)
        self._run: Any = getattr(self._engine, "run", self._engine)
        if not callable(self._run):
            raise RuntimeError(f"load() must return an object with run(feed), and returned {self._engine!r}")
        self._log = [] if profile else None
        return phases

    def describe(self) -> dict[str, Any]:
        details = self._engine.describe() if hasattr(self._engine, "describe") else {}
        versions = {"python": sys.version.split()[0], "numpy": np.__version__}
        return {key: str(value) for key, value in {**versions, **details}.items()}

    def inputs(self) -> Any:
        if not hasattr(self._engine, "inputs"):
            return None
        return [
            (str(name), kind if isinstance(kind, str) else np.dtype(kind).name, None if shape is None else list(shape))
            for name, kind, shape in self._engine.inputs()
        ]

    def feed(self, file: str, names: list[str], count: int) -> None:
        with np.load(file) as arrays:
            self._feeds = [{name: arrays[f"{i}_{j}"] for j, name in enumerate(names)} for i in range(count)]

    def memory(self) -> dict[str, float]:
        return megabytes()

    def call(self, order: list[int]) -> list[float]:
        """Run the feeds with these indexes, and return each call's milliseconds."""
        times = []
        run = self._run  # local names, so that no look-up is timed
        clock = self._clock
        gc.disable()
        try:
            for index in order:
                feed = self._feeds[index]
                start = clock()
                run(feed)
                times.append((clock() - start) * 1e3)
                if not 0 <= times[-1] < math.inf:
                    raise RuntimeError(f"by clock(), a call took {times[-1]} ms; it must count seconds upwards")
                if self._log is not None:
                    layers = self._engine.layers() if hasattr(self._engine, "layers") else []
                    self._log.append({"ms": times[-1], "layers": [dict(layer) for layer in layers]})
        finally:
            gc.enable()
        return times

    def sample(self, passes: int, untimed: int = 0) -> list[list[float]]:
        """Time whole passes over the feeds. The untimed ones before them refill the caches."""
        count = len(self._feeds)
        times = self.call(list(range(count)) * (untimed + passes))
        return [times[i * count : (i + 1) * count] for i in range(untimed, untimed + passes)]

    def call_alone(self, index: int, untimed: int) -> list[float]:
        """Return a call's milliseconds after others of its size, and those for which other work kept it off the CPU."""
        self.call([index] * untimed)
        waited_before = _waited_ms()
        busy_before = time.process_time()
        [ms] = self.call([index])
        idle_ms = ms - (time.process_time() - busy_before) * 1e3  # waiting for the engine's own threads is no excuse
        waited_ms = max(min(_waited_ms() - waited_before, idle_ms), 0)
        return [ms, 0 if hasattr(self._module, "clock") else waited_ms]

    def settle(self) -> None:
        """Return once the engine's threads have stopped spinning, so that they do not slow the other side."""
        for _ in range(_SETTLE_STEPS):
            if self._spent_in(_SETTLE_STEP_SECONDS) < _SETTLE_STEP_SECONDS / 8:
                return

    def idle(self, seconds: float) -> float:
        """Return the CPU milliseconds burnt in the time after a call."""
        self.call([0])
        return self._spent_in(seconds) * 1e3

    def transfers(self) -> list[float] | None:
        """Return one pass's milliseconds in handing inputs over and in taking outputs back."""
        if not hasattr(self._engine, "set_inputs"):
            return None
        inward = outward = 0.0
        for feed in self._feeds:
            start = self._clock()
            self._engine.set_inputs(feed)
            inward += self._clock() - start
            self._engine.invoke()
            start = self._clock()
            self._engine.get_outputs()
            outward += self._clock() - start
        return [inward * 1e3, outward * 1e3]

    def outputs(self, file: str) -> None:
        """Run one pass, and save its outputs of numbers and of strings in order."""
        arrays: list[Any] = []
        for feed in self._feeds:
            arrays += _flatten(self._run(feed))
        np.savez(file, *arrays)

    def output_names(self) -> list[str]:
        return [str(name) for name in self._engine.output_names()] if hasattr(self._engine, "output_names") else []

    def profile(self) -> dict[str, Any]:
        """Return every call so far, with its layers or with the path of a trace that holds them."""
        return {"calls": self._log, "trace": self._engine.trace() if hasattr(self._engine, "trace") else None}

    def peak_gflops(self) -> float | None:
        limit = float(self._engine.peak_gflops()) if hasattr(self._engine, "peak_gflops") else 0
        return limit if 0 < limit < math.inf else None

    def _phase(self, start: float) -> dict[str, float]:
        return {"ms": (self._clock() - start) * 1e3, **megabytes()}

    @staticmethod
    def _spent_in(seconds: float) -> float:
        before = time.process_time()
        time.sleep(seconds)
        return time.process_time() - before


def _waited_ms() -> float:
    """Return how long this thread has stood ready without a CPU, where Linux tells that."""
    try:
        with open("/proc/thread-self/schedstat", encoding="ascii") as file:
            return int(file.read().split()[1]) / 1e6
    except OSError:
        return 0


def _flatten(value: Any) -> list[Any]:
    if _is_table(value):  # engines give a map's keys in different orders
        return [np.array([[row[key] for key in sorted(row)] for row in value])]
    if isinstance(value, (dict, list, tuple)):
        items = value.values() if isinstance(value, dict) else value
        return [array for item in items for array in _flatten(item)]
    array = np.array(value)
    if array.dtype.kind in "OS" and all(isinstance(item, (str, bytes)) for item in array.flat):
        return [np.array(list(map(_text, array.flat)), str).reshape(array.shape)]
    return [array] if array.dtype.kind in "biufU" else []


def _is_table(value: Any) -> bool:
    """Whether this is a classifier's scores: for each row, a map from the same labels to numbers."""
    return (
        isinstance(value, list)
        and len(value) > 0
        and all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value)
        and all(isinstance(score, float) for row in value for score in row.values())
    )


def _text(item: str | bytes) -> str:
    return item.decode(errors="backslashreplace") if isinstance(item, bytes) else item
