"""Mutates small Circle models, loads them, and runs what loads: `python -m tests.fuzz.circle_models FIRST COUNT`."""

import sys
from functools import partial

from tests.formats.tflite import circle
from tests.formats.tflite.writing import inputs_of
from tests.fuzz import models, tflite_models


def starting_points():
    return [(circle.records([each]), [tensor.data for tensor in inputs_of([each])]) for each in circle.CASES.values()]


if __name__ == "__main__":
    sys.exit(models.main(starting_points, partial(tflite_models.mutated, packed=circle.packed)))
