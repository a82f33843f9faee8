"""The tables of `bench` and `profile`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from cliffless.measure.analysis.findings import Finding
from cliffless.measure.inputs.specs import describe_each
from cliffless.measure.records import OUTSIDE, PHASES, Layer, Side
from cliffless.measure.reports.report import summary
from cliffless.measure.reports.tables import TextTable, counted, label, left_out, number, op_cell, percent, spaced

_STATISTICS = ("median", "mean", "deviation", "geometric_mean", "min", "max", "p90", "p99")
_STATISTICS_OF_A_SHAPE = ("median", "mean", "min", "max", "p90", "p99")
_ANSWERS = {True: "YES", False: "no", None: "n/a"}


def bench_tables(sides: Sequence[Side]) -> list[TextTable]:
    """Return each side's phases, then its times for each shape, then the steady states side by side."""
    summaries = [summary(side) for side in sides]
    shapes = [_shapes(side, figures) for side, figures in zip(sides, summaries) if len(side.shapes) > 1]
    return [*phase_tables(sides), *shapes, _steady_states(sides, summaries)]


def phase_tables(sides: Sequence[Side]) -> list[TextTable]:
    return [_phases(side, summary(side)) for side in sides]


def profile_tables(side: Side, most: int | None) -> list[TextTable]:
    """Return the `most` slowest layers, and the time of each type of operator."""
    ranked = sorted(side.layers, key=lambda layer: -layer.ms)
    total_ms = sum(layer.ms for layer in side.layers) or 1
    return [_layers(side, ranked, total_ms, most), _operator_types(side, ranked, total_ms)]


def cliff_tables(side: Side, findings: Sequence[Finding]) -> list[TextTable]:
    """Return what each probe found, and the layers behind the cliffs."""
    probes = TextTable(f"Cliffs of {label(side)}", ["probe", "cliff", "finding"])
    layers = TextTable("Layers behind them", ["probe", "layer", "op", ">extra ms", ">share"])
    for finding in findings:
        probes.rows.append([spaced(finding.probe), _ANSWERS[finding.cliff], finding.summary])
        for index, layer in enumerate(finding.layers):
            probe = "" if index else spaced(finding.probe)
            layers.rows.append([probe, layer.name, op_cell(layer.op), number(layer.extra_ms), percent(layer.share)])
    return [probes, layers] if layers.rows else [probes]


def cliff_sentence(side: Side, findings: Sequence[Finding]) -> str:
    found = [spaced(finding.probe) for finding in findings if finding.cliff]
    if not found:
        return f"{side.engine} has no cliffs on this model."
    return f"{side.engine} has {counted(len(found), 'cliff')} on this model: {', '.join(found)}."


def _phases(side: Side, figures: dict[str, Any]) -> TextTable:
    table = TextTable(label(side), ["phase", ">ms", ">resident MB", ">peak MB", ">virtual MB"])
    phases = figures["phases"]
    for name in PHASES:
        phase = phases.get(name, {})
        is_part_of_load = name == "prepare" and name not in phases and "load" in phases
        time = "in load" if is_part_of_load else number(phase.get("ms"))
        memory = [number(phase.get(key)) for key in ("resident_mb", "peak_mb", "virtual_mb")]
        table.rows.append([spaced(name), time, *memory])
    for name in "input", "output":
        ms = figures[f"{name}_ms"]
        table.rows.append([f"  {name}", "in call" if ms is None else number(ms), "", "", ""])
    count = len(side.processes)
    origin = f"Medians of {count} fresh processes" if count > 1 else "One fresh process"
    table.caption = f"{origin}. Start is Python and NumPy alone."
    return table


def _shapes(side: Side, figures: dict[str, Any]) -> TextTable:
    table = TextTable(
        f"{side.engine}, ms per shape", ["shape", ">first", *(f">{key}" for key in _STATISTICS_OF_A_SHAPE)]
    )
    for shapes, size in zip(describe_each(side.shapes), figures["per_shape"]):
        times = [number(size[key]) for key in ("first_ms", *_STATISTICS_OF_A_SHAPE)]
        table.rows.append([shapes, *times])
    return table


def _steady_states(sides: Sequence[Side], summaries: Sequence[dict[str, Any]]) -> TextTable:
    table = TextTable("Steady state, ms per pass", ["", *(f">{side.engine}" for side in sides)])
    for key in _STATISTICS:
        table.rows.append([spaced(key), *(number(figures["steady"][key]) for figures in summaries)])
    table.rows.append(["samples", *(str(figures["samples"]) for figures in summaries)])
    return table


def _layers(side: Side, ranked: Sequence[Layer], total_ms: float, most: int | None) -> TextTable:
    headings = ["layer", "op", ">ms", ">share", ">first ms", "kernel", ">live MB", ">GFLOP/s", ">of limit"]
    table = TextTable(f"Layers of {label(side)}", headings)
    for layer in ranked[:most]:
        fused = len(layer.nodes) + len(layer.absorbed) - 1
        name = f"{layer.name} +{fused}" if fused > 0 else layer.name
        times = [number(layer.ms), percent(layer.ms / total_ms), number(layer.first_ms)]
        kernel = f"{layer.kernel} (host)" if layer.host else layer.kernel
        speed = [number(layer.gflops), percent(layer.share_of_limit)]
        table.rows.append([name, op_cell(layer.op), *times, kernel, number(layer.live_mb), *speed])
    table.caption = left_out(len(ranked), most) + "+N counts further nodes fused into a layer."
    if side.limit_gflops:
        table.caption += f" The measured limit is {side.limit_gflops:.0f} GFLOP/s."
    return table.without_empty_columns()


def _operator_types(side: Side, ranked: Sequence[Layer], total_ms: float) -> TextTable:
    by_op: dict[str, list[Layer]] = defaultdict(list)
    for layer in ranked:
        by_op[layer.op].append(layer)
    ms_by_op = {op: sum(layer.ms for layer in layers) for op, layers in by_op.items()}
    table = TextTable("Operator types", ["op", ">layers", ">ms", ">share", ">first ms"])
    for op, ms in sorted(ms_by_op.items(), key=lambda item: -item[1]):
        count = "" if op == OUTSIDE else str(len(by_op[op]))
        first_ms = sum(layer.first_ms for layer in by_op[op])
        table.rows.append([op, count, number(ms), percent(ms / total_ms), number(first_ms)])
    unprofiled_ms = side.figure("latency")
    table.caption = f"A pass takes {number(total_ms)} ms under the profiler, and {number(unprofiled_ms)} ms without it."
    return table
