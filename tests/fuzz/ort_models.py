"""Damages small .ort files, loads them, and runs what loads: `python -m tests.fuzz.ort_models FIRST COUNT`.

ONNX Runtime writes the files, from the models of the operator tests and from one with a loop.
"""

import functools
import random
import sys
from pathlib import Path

import numpy as np
import onnx

from tests.formats.onnx import test_operators
from tests.formats.onnx.support import single
from tests.formats.onnx.test_ort_format import converted
from tests.fuzz import driver, models
from tests.fuzz.damage import damaged
from tests.session.support import COUNT

CASES = test_operators.STANDARD + test_operators.MICROSOFT + test_operators.CLASSICAL
LOOP = len(CASES)


@functools.cache
def starting_point(index):
    """A file's content and its feeds, or None if ONNX Runtime does not take the model."""
    if index == LOOP:
        model, feeds = onnx.load_from_string(COUNT), {"trips": np.array(3), "x": np.float32([2])}
    else:
        operator, inputs, options = CASES[index].values
        model, feeds = single(operator, *inputs, **options)
    try:
        return converted(model.SerializeToString(), Path()).read_bytes(), feeds
    except Exception:  # its errors share no base
        return None


def attempt(number, enter):
    draw = random.Random(number)
    index = LOOP if draw.random() < 0.2 else draw.randrange(len(CASES))
    data, feeds = starting_point(index) or starting_point(LOOP)
    models.load_and_run(damaged(draw, data), dict(feeds), enter)


if __name__ == "__main__":
    sys.exit(driver.main(attempt))
