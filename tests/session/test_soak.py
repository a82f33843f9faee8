import subprocess
import sys
from pathlib import Path


def test_a_short_soak_gives_right_results_and_leaks_nothing():
    script = Path(__file__).parents[2] / "benchmarks/soak.py"
    result = subprocess.run([sys.executable, script, "--calls", "4000", "--small"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "\n0 wrong results" in result.stdout
