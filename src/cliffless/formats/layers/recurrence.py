"""The loop over time that recurrent layers share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.formula import INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

# One step of one direction: from the projected input and the states to the new states, the hidden one first.
Step = Callable[[Value, Sequence[Value]], list[Value]]


def run_steps(
    b: Builder, step: Step, projected: Value, states: Sequence[Value], lengths: Value | None = None
) -> list[Value]:
    """Every step's hidden state, and then the last states."""

    def body(trip: Value, carried: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        fresh = step(b.gather(projected, trip, 0), carried)
        if lengths is None:
            return constant(True), fresh, fresh[:1]
        running = b.map("less", trip, b.reshape(lengths, (lengths.count, 1)))
        kept = [b.map("select", running, new, old) for new, old in zip(fresh, carried)]
        return constant(True), kept, [b.map("select", running, fresh[0], 0)]

    if projected.shape[0] == 1:
        _, last, (hidden,) = body(constant(0, INT64), states)
        return [b.with_rank(hidden, 3), *last]
    length, batch = projected.shape[:2]
    trips = sizes.minimum(length, length * batch)  # an empty batch takes no time, however long it is
    *last, hidden = b.loop(b.scalar(trips), None, states, body)
    return [b.reshape(hidden, (length, *hidden.shape[1:])), *last]
