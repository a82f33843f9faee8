import ast
import subprocess
import sys
from pathlib import Path

import pytest

from tests.formats.onnx.support import assert_agrees, floats, run
from tests.fuzz.families import FAMILIES


@pytest.mark.parametrize(
    ("fuzzer", "count", "success"),
    [
        ("onnx_models", 300, "ran"),
        ("tflite_models", 300, "ran"),
        ("circle_models", 150, "ran"),
        ("ort_models", 60, "ran"),
        ("packages", 200, "ran"),
        ("run_files", 60, "ran"),
        ("reports", 50, "ran"),
        ("descriptors", 60, "agreed"),
        ("arguments", 120, "ran"),
        ("array_shapes", 100, "agreed"),
    ],
)
def test_mutated_cases_run_or_are_refused(fuzzer, count, success):
    command = [sys.executable, "-m", f"tests.fuzz.{fuzzer}", "0", str(count)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stdout + result.stderr
    totals = ast.literal_eval(result.stdout.splitlines()[-1])
    assert min(totals[success], totals["refused"]) > count / 6


def test_a_convolution_over_no_channels_is_zero():
    assert_agrees(FAMILIES["fed filter"][0], {"a": floats(1, 0, 8, 8), "b": floats(4, 0, 3, 3)})


def test_a_recurrent_layer_takes_no_steps_over_an_empty_batch():
    [y] = run(FAMILIES["recurrent"][0], {"x": floats(2**40, 0, 19)})
    assert y.shape == (2**40, 1, 0, 4)
