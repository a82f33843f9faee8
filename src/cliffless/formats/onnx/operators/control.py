"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cliffless.formats.layers import movement
from cliffless.formats.onnx.context import Context, Ints, Subgraph
from cliffless.formats.onnx.kinds import Kind
from cliffless.formats.onnx.operators.containers import split_to_sequence
from cliffless.formats.onnx.registry import operator
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.builder import Body
from cliffless.graph.formula import INT64
from cliffless.graph.model import Node, Value
from cliffless.graph.recorder import constant

Trip = tuple[Value, Sequence[Value], Sequence[Value]]


@operator("If", sets_kinds=True)
def if_node(b: Context, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    return b.choose(condition, lambda: then_branch.build([]), lambda: else_branch.build([]))


def _appended(b: Context, before: Value, after: Value, outputs: Sequence[Value]) -> Value | None:
    """The tensor that a loop's body appends to a sequence, if it has no other use for that sequence."""
    uses = [node for node in b.nodes if before in node.inputs or after in node.inputs]
    if len(uses) != 1 or [value for value in outputs if value in (before, after)] != [after]:
        return None
    match uses[0]:
        case Node(p.Host("sequence_insert"), (first, item), (result,)) if (first, result) == (before, after):
            return item if b.kind(item).element is None else None
    return None


def _loop(
    b: Context, most_trips: Value | None, condition: Value | None, initial: Sequence[Value], body: Body
) -> list[Value]:
    """`Builder.loop`, keeping ONNX's types. The body is read again until what it knows of sequences holds.

    A sequence that only gains a tensor of one shape on each trip is stacked by the loop, with no host step.
    """
    assumed, outside = [replace(b.kind(value), items=None) for value in initial], sizes.symbol("mark")
    found: list[Kind] = []
    stacked: list[int] = []

    def typed(trip: Value, carried: Sequence[Value]) -> Trip:
        carried = [b.as_kind(value, kind) for value, kind in zip(carried, assumed)]
        go_on, results, items = body(trip, carried)
        results, items, outputs = list(results), list(items), (*results, *items)
        stacked.clear()
        for index, (start, before, after) in enumerate(zip(initial, carried, results)):
            if (members := b.kind(start).items) is None or not (item := _appended(b, before, after, outputs)):
                continue
            is_steady = all(sizes.predates(dim, outside) for dim in item.shape)
            if is_steady and all(member.shape == item.shape for member in members):
                results[index] = before
                items.append(item)
                stacked.append(index)
        found[:] = [b.kind(value) for value in (*results, *items)]
        return go_on, results, items

    while True:
        recorded = len(b.nodes)
        results = b.loop(most_trips, condition, initial, typed)
        merged = [kind.merged(other) for kind, other in zip(assumed, found)]
        if merged == assumed:
            break
        b.nodes[recorded:] = [node for node in b.nodes[recorded:] if node.outputs != tuple(results)]
        assumed = merged
    # The loop still carries a handle for each stacked sequence, but nothing need make the object behind it.
    given = (constant(0, INT64) if place - 2 in stacked else value for place, value in enumerate(b.nodes[-1].inputs))
    b.nodes[-1] = replace(b.nodes[-1], inputs=tuple(given))
    kinds = [other if other.name == "seq" != kind.name else kind for kind, other in zip(merged, found)]
    results = [b.as_kind(value, replace(kind, items=None)) for value, kind in zip(results, kinds + found[len(kinds) :])]
    for index in reversed(stacked):
        gained = results.pop()
        earlier = [movement.unsqueeze(b, member, [0]) for member in b.kind(initial[index]).items or ()]
        whole = b.as_kind(b.concat([*earlier, gained], 0), b.kind(gained))
        results[index] = split_to_sequence(b, whole, None, keepdims=0)
    return results


@operator("Loop", sets_kinds=True)
def loop(b: Context, most_trips: Value | None, condition: Value | None, *initial: Value, body: Subgraph) -> list[Value]:
    def step(trip: Value, carried: Sequence[Value]) -> Trip:
        counters = [b.with_rank(x, min(rank, 1)) for x, rank in zip((trip, constant(True)), body.ranks)]
        go_on, *results = body.build([*counters, *carried])
        return go_on, results[: len(initial)], results[len(initial) :]

    return _loop(b, most_trips, condition, initial, step)


@operator("Scan", sets_kinds=True)
def scan(
    b: Context,
    *inputs: Value | None,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    given = [value for value in inputs if value is not None]
    if b.version < 9 and inputs and inputs[0] is not None:
        b.unsupported("sequence lengths in operator set 8 are not supported: convert the model to a later set")
    if not 1 <= num_scan_inputs <= len(given):
        b.fail(f"num_scan_inputs is {num_scan_inputs}, for {len(given)} inputs")
    state_count = len(given) - num_scan_inputs

    def kept(value: Value, like: Value) -> Value:
        return b.as_kind(value, b.kind(like))

    def scan_once(values: Sequence[Value]) -> list[Value]:
        series = []
        for x, axis, backwards in _each(values[state_count:], scan_input_axes, scan_input_directions or directions):
            series.append(kept(movement.move_axis(b, movement.reverse(b, x, axis) if backwards else x, axis, 0), x))
            b.same(series[0].shape[0], x.shape[axis], "the scanned inputs differ in length")

        def step(trip: Value, carried: Sequence[Value]) -> Trip:
            results = body.build([*carried, *(kept(b.gather(x, trip, 0), x) for x in series)])
            return constant(True), results[:state_count], results[state_count:]

        results = _loop(b, b.scalar(series[0].shape[0]), None, values[:state_count], step)
        return results[:state_count] + [
            kept(movement.move_axis(b, movement.reverse(b, x, 0) if backwards else x, 0, axis), x)
            for x, axis, backwards in _each(results[state_count:], scan_output_axes, scan_output_directions)
        ]

    def scan_row(row: Value, _: Sequence[Value]) -> Trip:
        return constant(True), [], scan_once([kept(b.gather(x, row, 0), x) for x in given])

    # In operator set 8 every input and output has a batch axis first.
    return scan_once(given) if b.version >= 9 else _loop(b, b.scalar(given[0].shape[0]), None, [], scan_row)


def _each(values: Sequence[Value], axes: Ints, directions: Ints) -> list[tuple[Value, int, int]]:
    return list(zip(values, axes or [0] * len(values), directions or [0] * len(values), strict=True))
