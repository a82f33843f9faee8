import ast
import subprocess
import sys
from pathlib import Path


def test_mutated_onnx_models_run_or_are_refused():
    command = [sys.executable, "-m", "tests.fuzz.onnx_models", "0", "300"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stdout + result.stderr
    totals = ast.literal_eval(result.stdout.splitlines()[-1])
    assert min(totals["ran"], totals["refused"]) > 50
