"""What comes before and after a network: the spectra of audio models, and the boxes of detectors."""

from __future__ import annotations

import math

from cliffless.formats.layers import movement
from cliffless.formats.tflite.flatbuffer import flexible_numbers
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.operators.elementwise import complex_number, complex_part
from cliffless.formats.tflite.registry import operator
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32
from cliffless.graph.model import Value

_MOST_DETECTIONS = 2**20
_BOX_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_DETECTION_COUNTS = ("num_classes", "max_detections", "max_classes_per_detection", "detections_per_class")
_DETECTION_DEFAULTS = {"detections_per_class": 100.0, "use_regular_nms": 0.0}


@operator("RFFT2D")
def real_spectrum(b: Importer, x: Value, lengths: Value) -> Value:
    height, width = b.sizes_in(lengths)
    if x.rank < 2 or x.dtype != FLOAT32:
        b.fail(f"expected float32 of at least two axes, got {x}")
    b.require(sizes.less(0, sizes.minimum(height, width)), "cannot transform {} by {} points", height, width)
    shape = (*x.shape[:-2], height, width // 2 + 1, 2)
    (pairs,) = b.host("real_spectrum", [x, b.size_tensor([height, width])], [(FLOAT32, shape)])
    return complex_number(b, movement.pick(b, pairs, -1, 0), movement.pick(b, pairs, -1, 1))


@operator("REAL")
def real_part(b: Importer, x: Value) -> Value:
    return complex_part(b, x, 0)


@operator("IMAG")
def imaginary_part(b: Importer, x: Value) -> Value:
    return complex_part(b, x, 1)


@operator("COMPLEX_ABS")
def magnitude(b: Importer, x: Value) -> Value:
    real, imaginary = real_part(b, x), imaginary_part(b, x)
    return b.map("sqrt", b.add(b.multiply(real, real), b.multiply(imaginary, imaginary)))


@operator("CUSTOM:TFLite_Detection_PostProcess")
def detect(b: Importer, offsets: Value, scores: Value, anchors: Value) -> list[Value]:
    """The boxes, classes and scores of the best detections, and their number."""
    options = _DETECTION_DEFAULTS | flexible_numbers(b.operator.custom_options.tobytes())
    needed = (*_BOX_SCALES, *_DETECTION_COUNTS, "nms_score_threshold", "nms_iou_threshold")
    if missing := [name for name in needed if not math.isfinite(options.get(name, math.nan))]:
        b.fail(f"its options lack {', '.join(missing)}")
    classes, most, per_box, per_class = (int(options[name]) for name in _DETECTION_COUNTS)
    if min(classes, most, per_box, per_class) < 1 or most * per_box > _MOST_DETECTIONS:
        b.fail(f"its counts must be positive, and give at most {_MOST_DETECTIONS} detections")
    b.expect_rank(3, offsets, scores)
    count, columns = offsets.shape[1], scores.shape[2]
    fits = sizes.at_most(classes, columns) * sizes.at_most(columns, classes + 1)
    b.require(fits, "scores of shape {} do not fit {} classes and a background", scores.shape, classes)
    inputs = [
        b.assume_shape(b.slice(offsets, 2, 0, 4), (1, count, 4)),
        b.assume_shape(b.slice(scores, 2, columns - classes, classes), (1, count, classes)),
        b.assume_shape(anchors, (count, 4)),
    ]
    if any(value.dtype != FLOAT32 for value in inputs):
        b.fail(f"expected float32 or quantised inputs, got {inputs}")
    rows = most * per_box
    return b.host(
        "detect_boxes",
        inputs,
        [(FLOAT32, shape) for shape in ((1, rows, 4), (1, rows), (1, rows), (1,))],
        scales=[options[name] for name in _BOX_SCALES],
        most=most,
        per_box=per_box,
        per_class=per_class if options["use_regular_nms"] else None,
        least_score=options["nms_score_threshold"],
        overlap=options["nms_iou_threshold"],
    )
