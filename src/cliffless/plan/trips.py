"""Keeps a loop's trips cheap: the trip's number is a size, and sizes that no trip changes are worked out once."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator
from functools import cache

from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.model import Graph, Node, SourceNode, Value
from cliffless.graph.sizes import Atom, Dim, Size
from cliffless.plan.schedule import Repeat, Schedule, steps_of


def with_trip_as_size(body: Graph, trip: Size, sources: tuple[SourceNode, ...]) -> tuple[Node, ...]:
    """The body's nodes, which no longer need its first input. Picking a trip's item is then a view, not a step."""
    number = body.inputs[0]
    nodes = tuple(new for node in body.nodes for new in _without_gather(node, number, trip))
    if number in Graph(body.inputs, nodes, body.outputs).readers():
        return Node(p.SizeTensor((trip,)), (), (number,), sources), *nodes
    return nodes


def _without_gather(node: Node, number: Value, trip: Size) -> Iterator[Node]:
    if not isinstance(node.primitive, p.Gather) or node.inputs[1] is not number:
        yield node
        return
    series = node.inputs[0]
    axis = node.primitive.axis
    length = series.shape[axis]
    inside = p.Require(sizes.less(trip, length), "index {} is out of range for an axis of {}", (trip, length))
    yield Node(inside, (), (), node.sources)
    starts = tuple(trip if each == axis else 0 for each in range(series.rank))
    item = Value(series.dtype, (*series.shape[:axis], 1, *series.shape[axis + 1 :]))
    yield Node(p.Slice(starts, (1,) * series.rank), (series,), (item,), node.sources)
    yield Node(p.Reshape(), (item,), node.outputs, node.sources)


def steady_sizes(loop: Repeat) -> list[Dim]:
    """The sizes that the body's own steps need, or the parts of them, that are the same on every trip."""
    changing = {atom for symbol in (loop.trip, *loop.primitive.varying) for atom in sizes.atoms_of(symbol)}

    @cache
    def changes(atom: Atom) -> bool:
        return atom in changing or any(changes(inner) for dim in atom.arguments for inner in sizes.atoms_of(dim))

    steady: list[Dim] = []
    pending = deque(dict.fromkeys(_sizes_needed(loop.body)))
    seen = set(pending)
    while pending:
        dim = pending.popleft()
        atoms = sizes.atoms_of(dim)
        if not any(map(changes, atoms)) and loop.body.stages.known_in(dim) == 0:
            steady.append(dim)
            continue
        parts = [part for atom in atoms for part in atom.arguments if part not in seen]
        seen.update(parts)
        pending += parts
    return steady


def _sizes_needed(body: Schedule) -> Iterator[Dim]:
    """Those of an inner branch are left out, since they may make sense only where it is taken."""
    for action in itertools.chain(*body.actions):
        for step in steps_of(action):
            yield step.taken
            yield step.launched_chunks
            yield from (argument for argument in step.arguments if isinstance(argument, Size))
            for view in step.views:
                yield view.offset * view.dtype.itemsize
                yield sizes.maximum(view.buffer.size, 0)
