import ast
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("fuzzer", ["onnx_models", "tflite_models"])
def test_mutated_models_run_or_are_refused(fuzzer):
    command = [sys.executable, "-m", f"tests.fuzz.{fuzzer}", "0", "300"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stdout + result.stderr
    totals = ast.literal_eval(result.stdout.splitlines()[-1])
    assert min(totals["ran"], totals["refused"]) > 50
