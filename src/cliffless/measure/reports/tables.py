"""Results as tables of text, which the terminal, the HTML page and the reproducer's summary all show."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from cliffless.measure.analysis.blame import Row
from cliffless.measure.analysis.cliffs import Finding
from cliffless.measure.analysis.compare import Comparison
from cliffless.measure.engines.subject import describe_shapes
from cliffless.measure.records import OUTSIDE, PHASES, Layer, Side
from cliffless.measure.reports.report import summary

MISSING = "-"
_IN_MEMORY = {"slower": " (larger)", "faster": " (smaller)"}
_STATISTICS = ("median", "mean", "deviation", "geometric_mean", "min", "max", "p90", "p99")


@dataclass
class Table:
    """A heading that starts with ">" marks a column of numbers."""

    title: str
    headings: list[str]
    rows: list[list[str]] = field(default_factory=list)
    caption: str = ""

    def fitted(self, width: int) -> "Table":
        """Where the table is too wide, move its long kernel names and remarks to numbered lines below it."""
        needed = sum(max(map(len, column)) + 2 for column in zip(self.headings, *self.rows))
        wordy = next((index for index, heading in enumerate(self.headings) if heading in ("kernel", "remark")), None)
        if needed <= width or wordy is None:
            return self
        texts = dict.fromkeys(row[wordy] for row in self.rows if row[wordy])
        marks = {text: f"[{index}]" for index, text in enumerate(texts, 1)}
        rows = [[*row[:wordy], marks.get(row[wordy], ""), *row[wordy + 1 :]] for row in self.rows]
        lines = [*(f"{mark} {text}" for text, mark in marks.items()), self.caption]
        return Table(self.title, self.headings, rows, "\n".join(filter(None, lines)))

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.headings)) if any(row[i] not in ("", MISSING) for row in self.rows)]
        return Table(
            self.title, [self.headings[i] for i in kept], [[row[i] for i in kept] for row in self.rows], self.caption
        )


def number(value: float | None, sign: str = "") -> str:
    """Show about four significant digits, without an exponent."""
    if value is None:
        return MISSING
    return f"{value:{sign}.{0 if abs(value) >= 1000 else 1 if abs(value) >= 100 else 2 if abs(value) >= 10 else 3}f}"


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{round(value * 100)}%"


def label(side: Side) -> str:
    """Name an engine with the version and provider that really ran."""
    version = side.details.get("version", "").partition("-")[0]
    facts = [fact for fact in (version, side.details.get("provider")) if fact and fact not in side.engine]
    return side.engine + (f" ({', '.join(facts)})" if facts else "")


def sizes(side: Side) -> str:
    return ", ".join(filter(None, map(describe_shapes, side.shapes)))


def title(side: Side, threads: int) -> str:
    inputs = f" at {sizes(side)}" if sizes(side) else ""
    return f"{side.model}{inputs}, {threads} thread{'s' * (threads > 1)}"


def bench_tables(sides: Sequence[Side]) -> list[Table]:
    summaries = [summary(side) for side in sides]
    tables = []
    for side, figures in zip(sides, summaries):
        rows = [
            [
                name.replace("_", " "),
                *(
                    number(figures["phases"].get(name, {}).get(key))
                    for key in ("ms", "resident_mb", "peak_mb", "virtual_mb")
                ),
            ]
            for name in PHASES
        ]
        if "load" in figures["phases"] and "prepare" not in figures["phases"]:
            rows[PHASES.index("prepare")][1] = "in load"
        for name in ("input", "output"):
            time = figures[f"{name}_ms"]
            rows.append([f"  {name}", "in call" if time is None else number(time), "", "", ""])
        origin = f"Medians of {count} fresh processes" if (count := len(side.processes)) > 1 else "One fresh process"
        caption = f"{origin}. Start is Python and NumPy alone."
        tables.append(Table(label(side), ["phase", ">ms", ">resident MB", ">peak MB", ">virtual MB"], rows, caption))
    steady = Table("Steady state, ms per pass", ["", *(f">{side.engine}" for side in sides)])
    steady.rows = [[key.replace("_", " "), *(number(each["steady"][key]) for each in summaries)] for key in _STATISTICS]
    steady.rows.append(["samples", *(str(each["samples"]) for each in summaries)])
    for side, figures in zip(sides, summaries):
        if len(side.shapes) > 1:
            keys = ["first_ms", "median", "mean", "min", "max", "p90", "p99"]
            rows = [
                [describe_shapes(each["shapes"]), *(number(each[key]) for key in keys)] for each in figures["per_shape"]
            ]
            tables.append(
                Table(f"{side.engine}, ms per shape", ["shape", ">first", *(f">{key}" for key in keys[1:])], rows)
            )
    return [*tables, steady]


def profile_tables(side: Side, most: int | None) -> list[Table]:
    total = sum(layer.ms for layer in side.layers) or 1
    ranked = sorted(side.layers, key=lambda layer: -layer.ms)
    headings = ["layer", "op", ">ms", ">share", ">first ms", "kernel", ">live MB", ">GFLOP/s", ">of limit"]
    layers = Table(f"Layers of {label(side)}", headings)
    for layer in ranked[:most]:
        fused = len(layer.nodes) + len(layer.absorbed) - 1
        names = [layer.name + (f" +{fused}" if fused > 0 else ""), "" if layer.op == OUTSIDE else layer.op]
        times = [number(layer.ms), percent(layer.ms / total), number(layer.first_ms)]
        speed = [number(layer.live_mb), number(layer.gflops), percent(layer.share_of_limit)]
        layers.rows.append([*names, *times, layer.kernel + " (host)" * layer.host, *speed])
    layers.caption = _left_out(len(ranked), most) + "+N counts further nodes fused into a layer."
    if side.limit_gflops:
        layers.caption += f" The measured limit is {side.limit_gflops:.0f} GFLOP/s."
    by_op: dict[str, list[Layer]] = defaultdict(list)
    for layer in ranked:
        by_op[layer.op].append(layer)
    types = Table("Operator types", ["op", ">layers", ">ms", ">share", ">first ms"])
    for op, members in sorted(by_op.items(), key=lambda item: -sum(layer.ms for layer in item[1])):
        ms, first = sum(layer.ms for layer in members), sum(layer.first_ms for layer in members)
        types.rows.append([op, str(len(members)) * (op != OUTSIDE), number(ms), percent(ms / total), number(first)])
    types.caption = (
        f"A pass takes {number(total)} ms under the profiler, and {number(side.figure('latency'))} ms without it."
    )
    return [layers.without_empty_columns(), types]


def cliff_tables(side: Side, findings: Sequence[Finding]) -> list[Table]:
    table = Table(f"Cliffs of {label(side)}", ["probe", "cliff", "finding"])
    behind = Table("Layers behind them", ["probe", "layer", "op", ">extra ms", ">share"])
    for finding in findings:
        name = finding.probe.replace("_", " ")
        table.rows.append([name, {True: "YES", False: "no", None: "n/a"}[finding.cliff], finding.summary])
        behind.rows += [
            [name * (index == 0), each.name, each.op * (each.op != OUTSIDE), number(each.extra_ms), percent(each.share)]
            for index, each in enumerate(finding.layers)
        ]
    return [table, behind] if behind.rows else [table]


def cliff_sentence(side: Side, findings: Sequence[Finding]) -> str:
    found = [finding.probe.replace("_", " ") for finding in findings if finding.cliff]
    count = f"{len(found)} cliff{'s' * (len(found) > 1)}" if found else "no cliffs"
    return f"{side.engine} has {count} on this model" + (f": {', '.join(found)}." if found else ".")


def verdict_sentence(comparison: Comparison) -> str:
    metric = comparison.metric.replace("_", " ")
    return f"{comparison.verdict}: the new side's {metric} is {comparison.estimate} the old side's."


def comparison_tables(comparison: Comparison, most: int | None) -> list[Table]:
    rows = [[name, label(side), side.model, sizes(side)] for name, side in zip(("old", "new"), comparison.sides)]
    sides = Table("Sides", ["", "engine", "model", "inputs"], rows, f"Outputs {comparison.outputs.detail}.")
    counts = " and ".join(str(len(side.processes)) for side in comparison.sides)
    metrics = Table("Metrics", ["", ">old", ">new", ">new / old", "verdict"], caption=f"From {counts} fresh processes.")
    for name, each in comparison.metrics.items():
        heading = f"{name.replace('_', ' ')}, {'peak MB' if name == 'memory' else 'ms'}"
        verdict = each.verdict + (_IN_MEMORY.get(each.verdict, "") if name == "memory" else "")
        metrics.rows.append([heading, number(each.old), number(each.new), str(each.estimate), verdict])
    tables = [sides.without_empty_columns(), metrics]
    if comparison.ranked_by == "memory":
        return [*tables, _memory_table(comparison.layers, most)]
    return [*tables, *_blame_tables(comparison, most)] if comparison.layers else tables


def _memory_table(rows: Sequence[Row], most: int | None) -> Table:
    caption = _left_out(len(rows), most) + "Live memory includes what a layer's neighbours keep while it runs."
    table = Table("Layers by live memory", ["layer", "op", ">old MB", ">new MB", ">change", "remark"], caption=caption)
    for row in (row for row in rows[:most] if row.match != "outside"):
        figures = [number(row.old_live_mb), number(row.new_live_mb), number(row.change_mb, "+")]
        table.rows.append([row.name, row.op, *figures, _remark(row)])
    return table.without_empty_columns()


def _blame_tables(comparison: Comparison, most: int | None) -> list[Table]:
    rows, when = comparison.layers, " in the first call" * (comparison.metric == "first_call")
    shown = rows[:most] + [row for row in rows[most or len(rows) :] if row.match == "outside"]
    headings = ["layer", "op", ">old ms", ">new ms", ">change", ">explains", "remark"]
    layers = Table(f"Layers{when}", headings, caption=_left_out(len(rows), most).strip())
    for row in shown:
        times = [number(row.old_ms), number(row.new_ms), number(row.change_ms, "+"), percent(row.share)]
        layers.rows.append([row.name, row.op * (row.op != OUTSIDE), *times, _remark(row)])
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row.op, _remark(row)].append(row)
    if len(rows) <= (most or 10):
        return [layers.without_empty_columns()]
    direction = -1 if comparison.metrics[comparison.ranked_by].verdict == "faster" else 1
    kinds = Table("Layers by kind", ["op", ">layers", ">change", ">explains", "remark"])
    for (op, remark), members in sorted(
        groups.items(), key=lambda item: -direction * sum(r.change_ms for r in item[1])
    )[:most]:
        share = None if members[0].share is None else sum(row.share or 0 for row in members)
        kinds.rows.append(
            [op, str(len(members)), number(sum(row.change_ms for row in members), "+"), percent(share), remark]
        )
    return [layers.without_empty_columns(), kinds.without_empty_columns()]


def _remark(row: Row) -> str:
    if row.kernel_changed:
        return f"kernel changed: {row.old_kernel} -> {row.new_kernel}"
    return row.match if row.match.endswith("only") else ""


def _left_out(count: int, most: int | None) -> str:
    return f"The top {most} of {count}; --json and --html hold all. " if most and count > most else ""
