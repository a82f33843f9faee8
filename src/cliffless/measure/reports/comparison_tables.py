"""The tables of a comparison."""

from collections import defaultdict
from collections.abc import Sequence

from cliffless.measure.analysis.blame import Row
from cliffless.measure.analysis.compare import Comparison
from cliffless.measure.reports.tables import TextTable, label, left_out, number, op_cell, percent, sizes, spaced

_MEMORY_VERDICTS = {"slower": "slower (larger)", "faster": "faster (smaller)"}
_FEW_LAYERS = 10  # so few need no table by kind


def verdict_sentence(comparison: Comparison) -> str:
    """Readers and scripts look at this line alone, so it also says when the two sides compute different things."""
    sentence = (
        f"{comparison.verdict}: the new side's {spaced(comparison.metric)} is {comparison.estimate} the old side's."
    )
    if comparison.outputs.agree is not False:
        return sentence
    gap = comparison.outputs.difference
    return f"{sentence} But the OUTPUTS DIFFER{f', by up to {100 * gap:.3g}% of their largest value' if gap else ''}."


def comparison_tables(comparison: Comparison, most: int | None) -> list[TextTable]:
    """Return the sides, the metrics, and the `most` layers that changed most."""
    return [sides_table(comparison), metrics_table(comparison), *layer_tables(comparison, most)]


def sides_table(comparison: Comparison) -> TextTable:
    rows = [[name, label(side), side.model, sizes(side)] for name, side in zip(("old", "new"), comparison.sides)]
    table = TextTable("Sides", ["", "engine", "model", "inputs"], rows, f"Outputs {comparison.outputs.detail}.")
    return table.without_empty_columns()


def metrics_table(comparison: Comparison) -> TextTable:
    counts = " and ".join(str(len(side.processes)) for side in comparison.sides)
    table = TextTable(
        "Metrics", ["", ">old", ">new", ">new / old", "verdict"], caption=f"From {counts} fresh processes."
    )
    for name, metric in comparison.metrics.items():
        unit = "peak MB" if name == "memory" else "ms"
        verdict = _MEMORY_VERDICTS.get(metric.verdict, metric.verdict) if name == "memory" else metric.verdict
        figures = [number(metric.old), number(metric.new), str(metric.estimate)]
        table.rows.append([f"{spaced(name)}, {unit}", *figures, verdict])
    return table


def layer_tables(comparison: Comparison, most: int | None) -> list[TextTable]:
    if comparison.ranked_by == "memory":
        return [_layers_by_memory(comparison.layers, most)]
    if not comparison.layers:
        return []
    if len(comparison.layers) <= (most or _FEW_LAYERS):
        return [_layers_by_time(comparison, most)]
    return [_layers_by_time(comparison, most), _layers_by_kind(comparison, most)]


def _layers_by_memory(rows: Sequence[Row], most: int | None) -> TextTable:
    table = TextTable("Layers by live memory", ["layer", "op", ">old MB", ">new MB", ">change", "remark"])
    for row in rows[:most]:
        if row.match != "outside":
            figures = [number(row.old_live_mb), number(row.new_live_mb), number(row.change_mb, "+")]
            table.rows.append([row.name, row.op, *figures, _remark(row)])
    table.caption = left_out(len(rows), most) + "Live memory includes what a layer's neighbours keep while it runs."
    return table.without_empty_columns()


def _layers_by_time(comparison: Comparison, most: int | None) -> TextTable:
    title = "Layers in the first call" if comparison.metric == "first_call" else "Layers"
    table = TextTable(title, ["layer", "op", ">old ms", ">new ms", ">change", ">explains", "remark"])
    for rank, row in enumerate(comparison.layers):
        if most is None or rank < most or row.match == "outside":
            times = [number(row.old_ms), number(row.new_ms), number(row.change_ms, "+")]
            table.rows.append([row.name, op_cell(row.op), *times, percent(row.share), _remark(row)])
    table.caption = left_out(len(comparison.layers), most).strip()
    return table.without_empty_columns()


def _layers_by_kind(comparison: Comparison, most: int | None) -> TextTable:
    """Add up the layers of one operator that changed in one way."""
    kinds: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in comparison.layers:
        kinds[row.op, _remark(row)].append(row)
    change_ms = {kind: sum(row.change_ms for row in rows) for kind, rows in kinds.items()}
    direction = -1 if comparison.metrics[comparison.ranked_by].verdict == "faster" else 1
    ranked = sorted(kinds, key=lambda kind: -direction * change_ms[kind])
    table = TextTable("Layers by kind", ["op", ">layers", ">change", ">explains", "remark"])
    for op, remark in ranked[:most]:
        rows = kinds[op, remark]
        share = None if rows[0].share is None else sum(row.share or 0 for row in rows)
        table.rows.append([op, str(len(rows)), number(change_ms[op, remark], "+"), percent(share), remark])
    return table.without_empty_columns()


def _remark(row: Row) -> str:
    if row.kernel_changed:
        return f"kernel changed: {row.old_kernel} -> {row.new_kernel}"
    return row.match if row.match.endswith("only") else ""
