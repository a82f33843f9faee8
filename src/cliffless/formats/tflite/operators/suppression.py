"""Non-maximum suppression, hard and soft."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cliffless.formats.layers import coordinates, movement
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.registry import operator
from cliffless.graph.formula import FLOAT32, INT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.sizes import Dim

_DROPPED = -math.inf  # the score of a box that can no longer be chosen


def _hard(b: Importer, boxes: Value, scores: Value, room: Dim, overlap: Value, least: Value) -> list[Value]:
    """The kept boxes' positions and then -1, and their scores and then 0."""
    # An overlap that equals the threshold suppresses too, so the threshold moves down by one step.
    overlap = b.subtract(b.multiply(overlap, 1 - 2.0**-24), 1e-30)
    kept = coordinates.suppress(b, b.with_rank(boxes, 3), b.with_rank(scores, 3), room, overlap, least)
    kept = b.reshape(kept, [room])
    return [kept, b.gather(b.pad(scores, [0], [1]), kept, 0)]


def _area(b: Importer, low: Value, high: Value) -> Value:
    sides = b.map("max", b.subtract(high, low), 0)
    return b.multiply(movement.pick(b, sides, 0, 0), movement.pick(b, sides, 0, 1))


def _intersection_over_union(b: Importer, low: Value, high: Value, chosen: Value) -> Value:
    """Of each box with the chosen one. A box is a column of `low` and of `high`."""
    chosen_low, chosen_high = b.gather(low, chosen, 1), b.gather(high, chosen, 1)
    shared = _area(b, b.map("max", low, chosen_low), b.map("min", high, chosen_high))
    union = b.subtract(b.add(_area(b, low, high), _area(b, chosen_low, chosen_high)), shared)
    return b.map("select", b.map("less", 0, shared), b.divide(shared, union), 0)


def _soft(
    b: Importer, boxes: Value, scores: Value, room: Dim, overlap: Value, least: Value, sigma: Value
) -> list[Value]:
    """As `_hard`, but each kept box also lowers the scores of the others, by a Gaussian of their overlap with it."""
    # A spare box, which is never chosen, gives the reductions an element where there are no others.
    first, second = movement.split_evenly(b, b.transpose(b.pad(boxes, (0, 0), (1, 0)), (1, 0)), 0, 2)
    low, high = b.map("min", first, second), b.map("max", first, second)

    def passing(candidates: Value) -> Value:
        return b.map("select", b.map("less", least, candidates), candidates, _DROPPED)

    def any_left(candidates: Value) -> Value:
        return b.map("less", _DROPPED, b.reduce("max", candidates, [0]))

    original = passing(b.pad(scores, [0], [1], _DROPPED))

    def keep_best(_: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        (current,) = carried
        # The decay raises a negative score, but LiteRT leaves such a box at its first place in the order.
        best = b.reduce("argmax", b.map("min", current, original), [0])
        shares = _intersection_over_union(b, low, high, best)
        decay = b.map("exp", b.multiply(b.multiply(b.divide(-0.5, sigma), shares), shares))
        is_dropped = b.map("or", b.map("less_equal", overlap, shares), b.map("equal", b.iota(current.count), best))
        left = passing(b.map("select", is_dropped, _DROPPED, b.multiply(current, decay)))
        return any_left(left), [left], [b.reshape(best, ()), b.reshape(b.gather(current, best, 0), ())]

    _, kept, kept_scores = b.loop(b.scalar(room), any_left(original), [original], keep_best)
    spare = room - kept.count
    return [b.pad(kept, [0], [spare], -1), b.pad(kept_scores, [0], [spare])]


@operator("NON_MAX_SUPPRESSION_V4")
@operator("NON_MAX_SUPPRESSION_V5")
def suppress(
    b: Importer, boxes: Value, scores: Value, most: Value, overlap: Value, least: Value, sigma: Value | None
) -> list[Value]:
    """The kept boxes' positions, in the second version their scores, and their number. Zeros fill what is left."""
    b.expect_rank(1, scores)
    boxes = b.assume_shape(b.cast(boxes, FLOAT32), (scores.count, 4))
    (room,) = b.sizes_in(most)
    b.require_sizes((room,))
    overlap, least = (b.reshape(b.cast(limit, FLOAT32), ()) for limit in (overlap, least))
    problem = boxes, scores, room, overlap, least
    if sigma is None:
        kept, *_ = _hard(b, *problem)
        kept_scores = []
    else:
        softness = b.reshape(sigma, ())
        (is_valid,) = b.read_sizes(b.cast(b.map("less_equal", 0, softness), INT64))
        b.require(is_valid, "the sigma of soft suppression must not be negative")
        is_soft = b.map("less", 0, softness)
        kept, *kept_scores = b.branch(is_soft, lambda: _soft(b, *problem, softness), lambda: _hard(b, *problem))
    count = b.reduce("sum", b.cast(b.map("less_equal", 0, kept), INT32), [0], keep=False)
    return [b.cast(b.map("max", kept, 0), INT32), *kept_scores, count]
