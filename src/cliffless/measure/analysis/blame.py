"""Matches the layers of two sides through their source nodes, and ranks them by the change that they explain."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cliffless.measure.records import OUTSIDE, Layer

_LEAST_MS = 1e-6  # no clock tells less


@dataclass
class Row:
    """Layers of the two sides that compute the same nodes. A side that has none has a time of None."""

    name: str
    op: str
    nodes: list[str]
    old_ms: float | None
    new_ms: float | None
    change_ms: float
    share: float | None
    """The part of the whole change that this row explains."""
    old_kernel: str
    new_kernel: str
    kernel_changed: bool
    match: str
    """One of "both", "old only", "new only" and "outside"."""
    old_live_mb: float | None = None
    new_live_mb: float | None = None

    @property
    def change_mb(self) -> float | None:
        """The change in the memory that is alive while these layers run, if both sides tell it."""
        return None if self.old_live_mb is None or self.new_live_mb is None else self.new_live_mb - self.old_live_mb


def blame(old: Sequence[Layer], new: Sequence[Layer], verdict: str, first_call: bool = False) -> list[Row]:
    """Return the rows, with those that explain most of the verdict first. Both sides must have layers."""
    if not old or not new:
        return []
    rows = [_row(before, after, first_call) for before, after in _groups(old, new)]
    total = sum(row.change_ms for row in rows)
    direction = -1 if verdict == "faster" else 1
    if verdict in ("slower", "faster") and total * direction > _LEAST_MS:
        for row in rows:
            row.share = row.change_ms / total
    return sorted(rows, key=lambda row: -direction * row.change_ms)


def by_memory(rows: Sequence[Row], verdict: str) -> list[Row]:
    """Return the rows with those first whose live memory moved most with the verdict, or none if no row's did."""
    direction = -1 if verdict == "faster" else 1
    ranked = sorted(rows, key=lambda row: -direction * (row.change_mb or 0))
    moved = ranked and direction * (ranked[0].change_mb or 0) > 0
    return ranked if moved and verdict in ("slower", "faster") else []


def _groups(old: Sequence[Layer], new: Sequence[Layer]) -> list[tuple[list[Layer], list[Layer]]]:
    """Join layers that share a node, so that a fused layer on one side faces all its parts on the other."""
    layers = [*old, *new]
    leader = list(range(len(layers)))

    def find(index: int) -> int:
        while leader[index] != index:
            index = leader[index]
        return index

    holders: dict[str, list[int]] = defaultdict(list)
    for index, layer in enumerate(layers):
        # An engine numbers its own steps differently from one release to the next, so they go by their type.
        inserted = layer.op.startswith(("Reorder", "Memcpy")) or layer.name.partition("_token_")[0] == layer.op
        for key in layer.nodes or [f"({layer.op})" if inserted else layer.name]:
            holders[key].append(index)
    for first, *others in holders.values():
        for other in others:
            leader[find(other)] = find(first)
    # Presumed fusions only adopt layers that would otherwise be alone: a wrong guess must not chain real rows.
    matched = {find(index) for index in range(len(old))} & {find(index) for index in range(len(old), len(layers))}
    for index, layer in enumerate(layers):
        for other in (other for name in layer.absorbed for other in holders.get(name, ())):
            if find(other) not in matched:
                leader[find(other)] = find(index)
    groups: dict[int, tuple[list[Layer], list[Layer]]] = defaultdict(lambda: ([], []))
    for index, layer in enumerate(layers):
        groups[find(index)][index >= len(old)].append(layer)
    return list(groups.values())


def _row(old: list[Layer], new: list[Layer], first_call: bool) -> Row:
    def time(layer: Layer) -> float:
        return layer.first_ms if first_call else layer.ms

    old_ms, new_ms = (sum(map(time, side)) if side else None for side in (old, new))
    old_kernel, new_kernel = (" + ".join(dict.fromkeys(x.kernel for x in side if x.kernel)) for side in (old, new))
    main = max(old if len(old) > len(new) else new, key=time)
    nodes = list(dict.fromkeys(name for layer in old + new for name in layer.nodes))
    count = max(len(old), len(new))
    name = f"{count} {main.op} steps" if count > 1 and not nodes else main.name
    match = "outside" if main.op == OUTSIDE else "both" if old and new else "old only" if old else "new only"
    changed = bool(old_kernel and new_kernel and old_kernel != new_kernel)
    change = (new_ms or 0) - (old_ms or 0)
    live = (max((x.live_mb for x in side if x.live_mb is not None), default=None) for side in (old, new))
    return Row(name, main.op, nodes, old_ms, new_ms, change, None, old_kernel, new_kernel, changed, match, *live)
