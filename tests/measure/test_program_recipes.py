"""Runs the recipes of docs/adapters.md against stand-ins, which take each program's flags and print in its format."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.measure.support import cliffless

RECIPES = (Path(__file__).parents[2] / "docs/adapters.md").read_text()
START = """
import argparse, os
parser = argparse.ArgumentParser(allow_abbrev=False)
def given(*names, switches=()):
    for name in names:
        parser.add_argument(name)
    for name in switches:
        parser.add_argument(name, action="store_true")
    return parser.parse_args()
"""
# Each takes 30 ms in its first call and 2 ms in later ones.
STAND_INS = {
    "onert_run": """
flags = given("path", "--warmup_runs", "--num_runs", "--verbose_level")
assert (os.environ["NUM_THREADS"], flags.path) == ("1", "model.circle")
if flags.verbose_level != "0":
    for run in range(int(flags.warmup_runs)):
        print(f"... warmup {run + 1} takes {5 if run else 30} ms")
    for run in range(int(flags.num_runs)):
        print(f"... run {run + 1} takes 2 ms")
print("MODEL_LOAD   takes 201.058 ms\\nPREPARE      takes 40.116 ms")
print("EXECUTE      takes 2.000 ms\\n- MEAN     :  2.000 ms")
""",
    "ExecuteNetwork": """
flags = given("--model-path", "--compute", "--number-of-threads", "--iterations", switches=["--do-not-print-output"])
print("Info: Initialization time: 80.00 ms.")
for run in range(int(flags.iterations)):
    print(f"Info: Inference time: {2 if run else 30:.2f} ms\\n")
""",
    "benchdnn": """
flags = given("problem", "--mode", "--perf-template", switches=["--conv"])
assert flags.problem == "mb1_ic32oc64_ih56kh3ph1"
print("Output template:", flags.perf_template)
print(flags.perf_template.replace("%0time%", "2"))
""",
    "RunONNXModel.py": """
flags = given("--load-model", "--shape-info", "--warmup", "--n-iteration")
assert flags.shape_info == "0:1x3x224x224"
print("Loading the compiled model ...\\n  took  0.5  seconds.\\n\\nRunning inference ...")
for run, ordinal in zip(range(int(flags.warmup)), ["1st", "2nd", "3rd"]):
    print(f"  {ordinal} warmup: {0.005 if run else 0.03} seconds")
for run in range(int(flags.n_iteration)):
    print(f"  {run + 1}th iteration, 2e-03, seconds")
""",
}


@pytest.mark.parametrize("program", STAND_INS)
def test_a_recipe_finds_the_first_call_and_the_steady_ones(program, tmp_path, monkeypatch):
    (tmp_path / program).write_text(f"#!{sys.executable}{START}{STAND_INS[program]}")
    (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    [command] = [block for block in re.findall(r"```sh\n(.*?)```", RECIPES, re.DOTALL) if program in block]
    result = cliffless(*shlex.split(command.replace("\\\n", ""))[1:], "--runs", 3)
    assert result.code == 0, result.err
    summary = result.report["sides"][0]["summary"]
    assert summary["steady"]["min"] == summary["steady"]["max"] == pytest.approx(2)
    assert summary["phases"]["first_call"]["ms"] == (None if program == "benchdnn" else pytest.approx(30))
