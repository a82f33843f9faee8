"""The end of an SSD detector, as TFLite's detection post-processing defines it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cliffless.runtime.host.indexing import non_max_suppression, top_k
from cliffless.runtime.program import Array


def detect_boxes(
    offsets: Array,
    scores: Array,
    anchors: Array,
    *,
    scales: Sequence[float],
    most: int,
    per_box: int,
    per_class: int | None,
    least_score: float,
    overlap: float,
) -> tuple[Array, ...]:
    """Boxes, classes, scores and their count. Zeros fill the rows that are left.

    With `per_class`, each class is suppressed on its own. Without, boxes compete by their best class, and
    each one that stays has `per_box` rows for its best classes.
    """
    moves = offsets[0] / np.array(scales, np.float32)
    centres, halves = moves[:, :2] * anchors[:, 2:] + anchors[:, :2], np.exp(moves[:, 2:]) * anchors[:, 2:] / 2
    boxes, scores = np.concatenate([centres - halves, centres + halves], 1), scores[0]
    below = np.nextafter(np.float32(least_score), np.float32(-np.inf))  # a score equal to the threshold passes

    def survivors(by_class: Array, limit: int) -> Array:
        limits = np.array(min(limit, len(boxes))), np.array(overlap, np.float32), np.array(below)
        return non_max_suppression(boxes[None], by_class[None], *limits, centered=False)[:, 1:].T

    if per_class is None:
        _, kept = survivors(scores.max(1)[None], most)
        _, best = top_k(scores[kept], np.array(min(per_box, scores.shape[1])), axis=1, largest=True)
        rows = (np.arange(len(kept))[:, None] * per_box + np.arange(best.shape[1])).reshape(-1)
        count, labels, kept = len(kept), best.reshape(-1), kept.repeat(best.shape[1])
    else:
        labels, kept = survivors(scores.T, min(per_class, most))
        order = np.argsort(-scores[kept, labels], kind="stable")[:most]
        count, labels, kept, rows = len(order), labels[order], kept[order], np.arange(len(order))
    results = [np.zeros((1, most * per_box, *tail), np.float32) for tail in ((4,), (), ())]
    for result, found in zip(results, (boxes[kept], labels, scores[kept, labels])):
        result[0, rows] = found
    return *results, np.array([count], np.float32)
