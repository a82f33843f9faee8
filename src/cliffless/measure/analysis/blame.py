"""Matches the layers of two sides through the model's nodes, and ranks them by the change that they explain."""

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


class _DisjointSets:
    """Union-find over the numbers below `count`."""

    def __init__(self, count: int) -> None:
        self._parent = list(range(count))

    def find(self, index: int) -> int:
        while self._parent[index] != index:
            index = self._parent[index]
        return index

    def join(self, kept: int, other: int) -> None:
        self._parent[self.find(other)] = self.find(kept)


def _groups(old: Sequence[Layer], new: Sequence[Layer]) -> list[tuple[list[Layer], list[Layer]]]:
    """Join layers that share a node, so that a fused layer on one side faces all its parts on the other."""
    layers = [*old, *new]
    holders: dict[str, list[int]] = defaultdict(list)
    for index, layer in enumerate(layers):
        for key in _matching_keys(layer):
            holders[key].append(index)
    sets = _DisjointSets(len(layers))
    for first, *others in holders.values():
        for other in others:
            sets.join(first, other)

    # Presumed fusions only adopt layers that would otherwise be alone: a wrong guess must not chain real rows.
    roots = [sets.find(index) for index in range(len(layers))]
    matched = set(roots[: len(old)]) & set(roots[len(old) :])
    for index, layer in enumerate(layers):
        for name in layer.absorbed:
            for other in holders.get(name, ()):
                if sets.find(other) not in matched:
                    sets.join(index, other)

    groups: dict[int, tuple[list[Layer], list[Layer]]] = defaultdict(lambda: ([], []))
    for index, layer in enumerate(layers):
        old_members, new_members = groups[sets.find(index)]
        (old_members if index < len(old) else new_members).append(layer)
    return list(groups.values())


def _matching_keys(layer: Layer) -> list[str]:
    if layer.nodes:
        return layer.nodes
    # An engine numbers its own steps differently from one release to the next, so they go by their type.
    is_inserted = layer.op.startswith(("Reorder", "Memcpy")) or layer.name.partition("_token_")[0] == layer.op
    return [f"({layer.op})" if is_inserted else layer.name]


def _row(old: list[Layer], new: list[Layer], first_call: bool) -> Row:
    def time(layer: Layer) -> float:
        return layer.first_ms if first_call else layer.ms

    old_ms = sum(map(time, old)) if old else None
    new_ms = sum(map(time, new)) if new else None
    old_kernel = _kernels(old)
    new_kernel = _kernels(new)
    finer = old if len(old) > len(new) else new  # the side that fused less has the more telling names
    main = max(finer, key=time)
    nodes = list(dict.fromkeys(name for layer in old + new for name in layer.nodes))
    return Row(
        name=f"{len(finer)} {main.op} steps" if len(finer) > 1 and not nodes else main.name,
        op=main.op,
        nodes=nodes,
        old_ms=old_ms,
        new_ms=new_ms,
        change_ms=(new_ms or 0) - (old_ms or 0),
        share=None,
        old_kernel=old_kernel,
        new_kernel=new_kernel,
        kernel_changed=bool(old_kernel and new_kernel and old_kernel != new_kernel),
        match="outside" if main.op == OUTSIDE else _match(old, new),
        old_live_mb=_live_mb(old),
        new_live_mb=_live_mb(new),
    )


def _match(old: list[Layer], new: list[Layer]) -> str:
    if old and new:
        return "both"
    return "old only" if old else "new only"


def _kernels(layers: list[Layer]) -> str:
    return " + ".join(dict.fromkeys(layer.kernel for layer in layers if layer.kernel))


def _live_mb(layers: list[Layer]) -> float | None:
    return max((layer.live_mb for layer in layers if layer.live_mb is not None), default=None)
