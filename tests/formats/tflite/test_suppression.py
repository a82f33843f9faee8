import numpy as np
import pytest

import cliffless
from tests.formats.tflite.writing import T, fed, invoke, op, reference, scalar, write


def detections(count, least_score=0):
    random = np.random.default_rng(count)
    corners = random.uniform(0, 2, (count, 2))
    boxes = np.hstack([corners, corners + random.choice([-1, 1], (count, 2)) * random.uniform(0.5, 2, (count, 2))])
    return [boxes.astype(np.float32), random.uniform(least_score, 1, count).astype(np.float32)]


def suppression(*settings):
    inputs = [fed(1, 4, signature=(-1, 4)), fed(1, signature=(-1,)), *settings]
    return write([op("NON_MAX_SUPPRESSION_V5", inputs, [T(np.int32), T(), T(np.int32)])])


def test_soft_suppression_agrees_with_litert_for_settings_that_are_fed():
    data = suppression(fed(dtype=np.int32), fed(), fed(), fed())
    ours = cliffless.Interpreter(model_content=data)
    for boxes, most, *settings in [
        (detections(200), 30, 1, 0, 0.25),
        (detections(200), 300, 0.4, 0.2, 0.05),
        (detections(60, least_score=-1), 60, 0.6, -np.inf, 0.5),
        (detections(60), 20, 0.3, 0.1, 0),
        (detections(5), 4, 0.5, 2, 0.5),
    ]:
        arrays = [*boxes, np.array(most, np.int32), *(np.array(number, np.float32) for number in settings)]
        for result, expected in zip(invoke(ours, arrays), invoke(reference(data), arrays), strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-5, strict=True)


def test_an_overlap_lowers_a_score_and_no_boxes_give_zeros():
    interpreter = cliffless.Interpreter(model_content=suppression(scalar(3), *(scalar(n, "f") for n in (1, 0, 0.25))))
    boxes = np.float32([[0, 0, 1, 1], [0, 0, 1, 0.5], [5, 5, 6, 6], [8, 8, 9, 9]])
    kept, scores, count = invoke(interpreter, [boxes, np.float32([0.9, 0.8, 0.6, np.nan])])
    assert (kept.tolist(), count) == ([0, 2, 1], 3)
    np.testing.assert_allclose(scores, [0.9, 0.6, 0.8 * np.exp(-0.5)], rtol=1e-6)
    assert [result.tolist() for result in invoke(interpreter, detections(0))] == [[0, 0, 0], [0, 0, 0], 0]


def test_a_negative_sigma_is_refused():
    with pytest.raises(cliffless.ModelError, match="sigma of soft suppression must not be negative"):
        cliffless.Interpreter(model_content=suppression(scalar(3), *(scalar(n, "f") for n in (1, 0, -1))))
