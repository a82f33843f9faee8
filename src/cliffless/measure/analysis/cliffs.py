"""Probes for the ways in which an engine's speed or memory collapses, and names the layers behind each."""

import contextlib
import math
from collections import defaultdict
from dataclasses import replace
from statistics import median

from cliffless.measure.analysis.compare import add_layers, compare
from cliffless.measure.analysis.findings import LIMITS, Finding, judged, probe_seconds, suspects
from cliffless.measure.analysis.isolation import set_up_alone
from cliffless.measure.analysis.size_probes import memory_growth, sizes_in_turn, sweep_sizes, unseen_sizes
from cliffless.measure.analysis.static import static_twin
from cliffless.measure.engines.engine import BUILT_IN
from cliffless.measure.engines.errors import EngineError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.workers import fresh_worker
from cliffless.measure.inputs.files import scratch_folder
from cliffless.measure.records import OUTSIDE, Layer, Side
from cliffless.measure.settings import FinderSettings

_LEAST_FIRST_MS = 1.0
_IDLE_SECONDS = 0.2


def find_cliffs(subject: Subject, side: Side, settings: FinderSettings) -> list[Finding]:
    """Run every probe. `side` is the subject's benchmark, with its layers if it has any."""
    first_call = _first_call(side)
    if subject.engine.kind == "command":
        others = [probe for probe in LIMITS if probe != first_call.probe]
        return [first_call, *(Finding(probe, None, "A command cannot be probed for this.") for probe in others)]
    given = subject.settle_feeds()
    at_one_size = replace(subject, feeds=given[:1])
    _look_outside_layers(first_call, at_one_size, side, settings)

    settings.progress("probing unseen sizes and memory growth")
    sweep = sweep_sizes(subject, settings)
    unseen = unseen_sizes(subject, settings, sweep)
    smallest = sorted(sweep.feeds, key=lambda feed: sum(array.size for array in feed.values()))[:3]
    _look_outside_layers(unseen, replace(subject, feeds=smallest), side, settings)
    growth = memory_growth(sweep, unseen)

    settings.progress("probing sizes in turn")
    in_turn = sizes_in_turn(subject, settings, given if len(given) > 1 else sweep.feeds[1:6])
    settings.progress("probing dynamic against static")
    dynamic = _dynamic_against_static(at_one_size, settings)
    settings.progress("probing idle spin")
    return [first_call, in_turn, unseen, dynamic, growth, _idle_spin(subject, settings)]


def _first_call(side: Side) -> Finding:
    first = side.figure("first_call")
    steady = side.figure("latency")
    if first is None or not steady:
        return Finding("first_call", None, "The engine does not tell its first call.")
    ratio = first / steady
    summary = f"The first call takes {ratio:.2f} times as long as later ones ({first:.3g} against {steady:.3g} ms)."
    finding = judged("first_call", ratio, summary, costly=first - steady > _LEAST_FIRST_MS)
    if finding.cliff:
        finding.layers = suspects([(layer, layer.first_ms - layer.ms) for layer in side.layers])
    return finding


def _dynamic_against_static(subject: Subject, settings: FinderSettings) -> Finding:
    probe = "dynamic_against_static"
    if not subject.source:
        return Finding(probe, None, "No static twin can be made of this file.")
    if not subject.source.is_dynamic:
        return Finding(probe, None, "The model is static.")
    limit = LIMITS[probe]
    settings = replace(settings, duration=probe_seconds(settings) / 2, threshold=limit - 1, metric="latency")
    with contextlib.ExitStack() as stack:
        twin = static_twin(subject, scratch_folder(stack))
        result = compare(twin, subject, settings)
        estimate = result.estimate
        summary = f"Declared dynamic, the model takes {estimate} the time of its static twin"
        if result.verdict == "inconclusive" and (estimate.high or math.inf) > limit:
            return Finding(probe, None, f"{summary}, which is too noisy to judge.", estimate.ratio, limit)
        finding = judged(probe, estimate.ratio, f"{summary}.")
        if finding.cliff:
            add_layers(result, twin, subject, settings)
            finding.layers = suspects([(Layer(row.name, row.op), row.change_ms) for row in result.layers])
    return finding


def _idle_spin(subject: Subject, settings: FinderSettings) -> Finding:
    threads = max(settings.threads, 2)  # one thread has no pool to spin
    with fresh_worker(subject, replace(settings, threads=threads)) as worker:
        spent = median(worker.ask("idle", seconds=_IDLE_SECONDS) for _ in range(3))
    idle_ms = _IDLE_SECONDS * 1e3
    summary = f"With {threads} threads, it burns {spent:.1f} ms of CPU in the {idle_ms:.0f} ms after a call."
    return judged("idle_spin", spent, summary)


def _look_outside_layers(finding: Finding, subject: Subject, side: Side, settings: FinderSettings) -> None:
    """Where the profiler puts most of a cost outside its layers, look for it by running each layer alone."""
    hidden = finding.layers and finding.layers[0].op == OUTSIDE and finding.layers[0].share > 1 / 2
    if not hidden or subject.engine.kind not in BUILT_IN or not subject.source:
        return
    settings.progress("running each layer alone")
    try:
        extras = set_up_alone(subject, side.layers, settings, probe_seconds(settings) / 2)
    except EngineError:
        return
    if not extras:
        return
    extra_by_op: dict[str, float] = defaultdict(float)
    for layer, extra in extras:
        extra_by_op[layer.op] += max(extra, 0)
    worst = max(extra_by_op, key=lambda op: extra_by_op[op])
    share = extra_by_op[worst] / (sum(extra_by_op.values()) or 1)
    finding.layers = suspects(extras)
    finding.summary += f" Its profiler does not see this, so {len(extras)} layers ran alone:"
    finding.summary += f" {worst} layers pay {share:.0%} of their set-up."
