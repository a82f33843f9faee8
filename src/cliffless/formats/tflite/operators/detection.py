"""The end of an SSD detector: decodes boxes against their anchors, and keeps the best that do not overlap."""

from __future__ import annotations

import math

import numpy as np

from cliffless.formats.layers import coordinates, movement
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.registry import operator
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim

_MOST_DETECTIONS = 2**20
_BOX_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_DETECTION_COUNTS = ("num_classes", "max_detections", "max_classes_per_detection", "detections_per_class")
_DETECTION_DEFAULTS = {"detections_per_class": 100.0, "use_regular_nms": 0.0}
Found = tuple[Value, Value, Value]  # for each detection its box or -1, and a row each of classes and of scores


def _decoded(b: Importer, offsets: Value, anchors: Value, scales: list[float]) -> Value:
    shifts, growths = movement.split_evenly(b, b.divide(offsets, constant(scales, FLOAT32)), 1, 2)
    middles, sides = movement.split_evenly(b, anchors, 1, 2)
    centres = b.add(b.multiply(shifts, sides), middles)
    halves = b.multiply(b.multiply(b.map("exp", growths), sides), 0.5)
    return b.concat([b.subtract(centres, halves), b.add(centres, halves)], 1)


def _by_best_class(b: Importer, kept: Value, scores: Value, per_box: int) -> Found:
    kept = b.reshape(kept, [kept.count])
    best, labels = coordinates.top_k(b, b.gather(scores, kept, 0), sizes.minimum(per_box, scores.shape[1]))
    return kept, labels, best


def _by_each_class(b: Importer, kept: Value, scores: Value, most: Dim) -> Found:
    kept = movement.pick(b, kept, 0, 0)
    own = b.map("select", b.map("less", kept, 0), -math.inf, b.gather_elements(b.transpose(scores, (1, 0)), kept, 1))
    best, places = coordinates.top_k(b, b.reshape(own, [own.count]), sizes.minimum(most, own.count))
    labels = b.divide(places, b.scalar(kept.shape[1]))
    labels, best = (movement.unsqueeze(b, column, [1]) for column in (labels, best))
    return b.gather(b.reshape(kept, [kept.count]), places, 0), labels, best


@operator("CUSTOM:TFLite_Detection_PostProcess")
def detect(b: Importer, offsets: Value, scores: Value, anchors: Value) -> list[Value]:
    """The boxes, classes and scores of the best detections, and their number. Zeros fill the rows that are left.

    Regular suppression takes each class on its own. Otherwise boxes compete by their best class, and each one that
    stays has a row for each of its best few.
    """
    needed = (*_BOX_SCALES, *_DETECTION_COUNTS, "nms_score_threshold", "nms_iou_threshold")
    options = b.custom_options(needed, _DETECTION_DEFAULTS)
    classes, most, per_box, per_class = (int(options[name]) for name in _DETECTION_COUNTS)
    if min(classes, most, per_box, per_class) < 1 or most * per_box > _MOST_DETECTIONS:
        b.fail(f"its counts must be positive, and give at most {_MOST_DETECTIONS} detections")
    if any(value.dtype != FLOAT32 for value in (offsets, scores, anchors)):
        b.fail(f"expected float32 or quantised inputs, got {[offsets, scores, anchors]}")
    b.expect_rank(3, offsets, scores)
    count, columns = offsets.shape[1], scores.shape[2]
    fits = sizes.at_most(classes, columns) * sizes.at_most(columns, classes + 1) * sizes.less(0, count)
    b.require(fits, "scores of shape {} do not fit {} classes and a background", scores.shape, classes)
    offsets, scores = (
        movement.squeeze(b, b.assume_shape(b.slice(x, 2, start, width), (1, count, width)), [0])
        for x, start, width in ((offsets, 0, 4), (scores, columns - classes, classes))
    )
    boxes = _decoded(b, offsets, b.assume_shape(anchors, (count, 4)), [options[name] for name in _BOX_SCALES])

    def survivors(by_class: Value, limit: int) -> Value:
        below = np.nextafter(np.float32(options["nms_score_threshold"]), np.float32(-np.inf))  # an equal score passes
        limits = constant(options["nms_iou_threshold"], FLOAT32), constant(below)
        rows = b.with_rank(b.transpose(by_class, (1, 0)), 3)
        return coordinates.suppress(b, b.with_rank(boxes, 3), rows, sizes.minimum(limit, count), *limits)

    if is_regular := options["use_regular_nms"]:
        kept, labels, best = _by_each_class(b, survivors(scores, min(per_class, most)), scores, most)
    else:
        kept, labels, best = _by_best_class(b, survivors(b.reduce("max", scores, [1]), most), scores, per_box)
    is_found = b.map("less_equal", 0, kept)
    width = 1 if is_regular else per_box

    def listed(table: Value) -> Value:
        """(detections, their rows, *fields) as the output's one list of rows."""
        fields, none = table.shape[2:], (0,) * table.rank
        table = b.map("select", movement.along(b, is_found, 0, table.rank), b.cast(table, FLOAT32), 0)
        table = b.pad(table, none, (most * per_box // width - kept.count, width - table.shape[1], *none[2:]))
        return b.reshape(table, (1, most * per_box, *fields))

    corners = b.broadcast(movement.unsqueeze(b, b.gather(boxes, kept, 0), [1]), (*labels.shape, 4))
    return [*map(listed, (corners, labels, best)), b.reduce("sum", b.cast(is_found, FLOAT32), [0])]
