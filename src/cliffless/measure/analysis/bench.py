"""Measures engines on one model, phase by phase and layer by layer."""

import contextlib
import os
import time
from collections.abc import Sequence
from statistics import median

from cliffless.measure.analysis import profiling
from cliffless.measure.analysis.profiling import Profile
from cliffless.measure.engines import sampling
from cliffless.measure.engines.process import RefusedError
from cliffless.measure.engines.subject import Subject, Worker, fresh_worker
from cliffless.measure.records import Side
from cliffless.measure.settings import Settings

_SECONDS = 2.5
_PROCESSES, _FEWEST_PROCESSES = 5, 3
_PATIENCE_SECONDS = 15


def bench(subjects: Sequence[Subject], settings: Settings, brief: bool = False) -> list[Side]:
    """Share the samples among several fresh processes of each subject, which take turns. `brief` uses one."""
    sides, start = [subject.side() for subject in subjects], time.monotonic()
    processes = 1 if brief else min(_PROCESSES, settings.runs or _PROCESSES)
    seconds = settings.seconds(_SECONDS) / _PROCESSES
    for index, order in zip(range(processes), sampling.balanced_orders(len(subjects))):
        starting = time.monotonic() - start - seconds * index * len(subjects)
        if index >= _FEWEST_PROCESSES and not settings.runs and starting > _PATIENCE_SECONDS:
            break
        settings.progress(f"measuring process {index + 1} of {processes}")
        runs = len(range(index, settings.runs, processes)) if settings.runs else None
        with sampling.started(subjects, settings, order) as workers:
            sampling.take_turns(workers, seconds * len(subjects), runs)
            for worker in workers:
                _time_transfers(worker)
            sampling.record(workers, sides)
    return sides


def add_profile(side: Side, subject: Subject, settings: Settings) -> Profile:
    """Profile one more process, and give `side` its layers."""
    settings.progress(f"profiling the layers of {subject.engine.text}")
    [profile] = profiling.profile_together([subject], settings, settings.seconds(1), [0])
    side.layers = profiling.summarize([profile])
    if any(layer.flops for layer in side.layers):
        with fresh_worker(subject, settings) as worker, contextlib.suppress(RefusedError):  # then there is no share
            one_core = worker.ask("peak_gflops", "measuring the core's limit")
            side.limit_gflops = one_core and one_core * min(settings.threads, os.cpu_count() or 1)
        for layer in side.layers:
            if layer.flops and layer.ms:
                layer.gflops = layer.flops / layer.ms / 1e6
                layer.share_of_limit = layer.gflops / side.limit_gflops if side.limit_gflops else None
    return profile


def over_limits(sides: Sequence[Side], most_ms: float | None, most_mb: float | None) -> list[str]:
    """Return a sentence for each limit that a side is over. A figure that is unknown cannot pass."""
    failures = []
    for side in sides:
        for metric, limit, what, unit in ("latency", most_ms, "median", "ms"), ("memory", most_mb, "peak", "MB"):
            figure = side.figure(metric)
            if limit is not None and figure is None:
                failures.append(f"{side.engine}: its {metric} is unknown here, so the limit of {limit:g} {unit} fails")
            elif limit is not None and figure is not None and figure > limit:
                failures.append(
                    f"{side.engine}: its {what} of {figure:.4g} {unit} is over the limit of {limit:g} {unit}"
                )
    return failures


def _time_transfers(worker: Worker) -> None:
    """These calls come after the timed ones, which use the engine's ordinary way of calling."""
    if worker.is_command:
        return
    repeats = 1 if (worker.samples.figure("latency") or 0) > 100 else 3
    with contextlib.suppress(RefusedError):  # strings and sequences cannot be bound apart
        times = [worker.ask("transfers") for _ in range(repeats)]
        if times[0]:
            worker.samples.input_ms, worker.samples.output_ms = map(median, zip(*times))


def cold_start_notes(sides: Sequence[Side]) -> list[str]:
    """A median over processes hides one that had to compile or to read from disk, so say so."""
    notes = []
    for side in sides:
        first, *later = (
            sum(p.phases[name].ms or 0 for name in ("load", "prepare") if name in p.phases) for p in side.processes
        )
        if later and first > 3 * median(later) + 100:
            notes.append(
                f"The first process of {side.engine} took {first:.0f} ms to load, before its caches were filled."
            )
    return notes
