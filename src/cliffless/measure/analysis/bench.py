"""Measures engines on one model, phase by phase and layer by layer."""

import contextlib
import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from cliffless.measure.analysis import profiling, size_range
from cliffless.measure.analysis.profiling import ProcessProfile
from cliffless.measure.analysis.size_range import SizeRange
from cliffless.measure.engines import sampling
from cliffless.measure.engines.errors import RefusedError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.workers import Worker, fresh_worker
from cliffless.measure.records import Samples, Side
from cliffless.measure.settings import FinderSettings

_SECONDS = 2.5
_FEWEST_PROCESSES, _PROCESSES = 3, 5
_PATIENCE_SECONDS = 15  # once starting processes has taken this long, the fewest will do


def bench(subjects: Sequence[Subject], settings: FinderSettings, brief: bool = False) -> list[Side]:
    """Share the samples among several fresh processes of each subject, which take turns. `brief` uses one."""
    sides = [subject.side() for subject in subjects]
    processes = 1 if brief else min(_PROCESSES, settings.runs or _PROCESSES)
    seconds = settings.seconds(_SECONDS) / _PROCESSES * len(subjects)
    start = time.monotonic()
    for index, order in zip(range(processes), sampling.balanced_orders(len(subjects))):
        spent_starting = time.monotonic() - start - seconds * index
        if index >= _FEWEST_PROCESSES and not settings.runs and spent_starting > _PATIENCE_SECONDS:
            break
        settings.progress(f"measuring process {index + 1} of {processes}")
        runs = math.ceil((settings.runs - index) / processes) if settings.runs else None  # this process's share
        with sampling.started(subjects, settings, order) as workers:
            sampling.take_turns(workers, seconds, runs)
            for worker in workers:
                _time_transfers(worker)
            sampling.record(workers, sides)
    return sides


def bench_with_ranges(
    subjects: Sequence[Subject], settings: FinderSettings
) -> tuple[list[Subject], list[Side], list[SizeRange]]:
    """As `bench`. With a range in `--axis`, also return the subjects at the sizes that run, and their ranges."""
    if not size_range.has_range(subjects[0].axes):
        return list(subjects), bench(subjects, settings), []
    screened = [size_range.screen(subject, settings) for subject in subjects]
    sides = bench([replace(subject, each_size_alone=True) for subject, _ in screened], settings)
    for (_, result), side in zip(screened, sides):
        size_range.add_times(result, side)
    return [subject for subject, _ in screened], sides, [result for _, result in screened]


def add_profile(side: Side, subject: Subject, settings: FinderSettings) -> ProcessProfile:
    """Profile one more process, and give `side` its layers."""
    settings.progress(f"profiling the layers of {subject.engine.text}")
    [profile] = profiling.profile_together([subject], settings, settings.seconds(1), [0])
    side.layers = profiling.summarize([profile])
    if any(layer.flops for layer in side.layers):
        side.limit_gflops = _measure_limit(subject, settings)
        for layer in side.layers:
            if layer.flops and layer.ms:
                layer.gflops = layer.flops / layer.ms / 1e6
                layer.share_of_limit = layer.gflops / side.limit_gflops if side.limit_gflops else None
    return profile


def over_limits(sides: Sequence[Side], most_ms: float | None, most_mb: float | None) -> list[str]:
    """Return a sentence for each limit that a side is over. A figure that is unknown cannot pass."""
    failures = []
    for side in sides:
        failures.append(_over_limit(side, "latency", most_ms, "median", "ms"))
        failures.append(_over_limit(side, "memory", most_mb, "peak", "MB"))
    return [failure for failure in failures if failure]


def cold_start_notes(sides: Sequence[Side]) -> list[str]:
    """A median over processes hides one that had to compile or to read from disk, so say so."""
    notes = []
    for side in sides:
        first, *later = map(_loading_ms, side.processes)
        if later and first > 3 * median(later) + 100:
            notes.append(
                f"The first process of {side.engine} took {first:.0f} ms to load, before its caches were filled."
            )
    return notes


def _time_transfers(worker: Worker) -> None:
    """Time handing inputs over and taking outputs back. The timed calls are over, and used the ordinary way."""
    if worker.is_command:
        return
    samples = worker.samples
    repeats = 1 if (samples.figure("latency") or 0) > 100 else 3
    with contextlib.suppress(RefusedError):  # strings and sequences cannot be bound apart
        times = [worker.ask("transfers") for _ in range(repeats)]
        if times[0]:
            samples.input_ms = median(inward for inward, _ in times)
            samples.output_ms = median(outward for _, outward in times)


def _measure_limit(subject: Subject, settings: FinderSettings) -> float | None:
    """Return the GFLOP/s that the engine's threads could reach at most, if it can tell."""
    with fresh_worker(subject, settings) as worker:
        try:
            one_core: float | None = worker.ask("peak_gflops", "measuring the core's limit")
        except RefusedError:
            return None
    cores = min(settings.threads, os.cpu_count() or 1)
    return one_core * cores if one_core else None


def _over_limit(side: Side, metric: str, limit: float | None, statistic: str, unit: str) -> str | None:
    if limit is None:
        return None
    figure = side.figure(metric)
    if figure is None:
        return f"{side.engine}: its {metric} is unknown here, so the limit of {limit:g} {unit} fails"
    if figure > limit:
        return f"{side.engine}: its {statistic} of {figure:.4g} {unit} is over the limit of {limit:g} {unit}"
    return None


def _loading_ms(process: Samples) -> float:
    return sum(process.phases[name].ms or 0 for name in ("load", "prepare") if name in process.phases)
