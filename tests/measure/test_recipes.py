"""Runs the commands of docs/cliff-recipes.md against an engine with each fault planted."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.measure.support import ADAPTER, QUICK, cliffless, faulty, write_model

RECIPES = (Path(__file__).parents[2] / "docs/cliff-recipes.md").read_text()


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model.onnx")

    def run(heading, fault, old=ADAPTER):
        command = re.search(rf"## {heading}\n.*?```sh\n(.*?)```", RECIPES, re.DOTALL)[1].replace("\\\n", "")
        engines = {"OLD": old, "NEW": faulty(fault), "ENGINE": faulty(fault)}
        result = cliffless(*(engines.get(word, word) for word in shlex.split(command)[1:]), *QUICK)
        assert (result.code, result.report["verdict"]) == (1, "slower")
        assert result.report["layers"][0]["share"] == pytest.approx(1)
        return result

    return run


def test_a_lost_kernel_with_lower_memory(follow):
    result = follow("A lost kernel, with lower memory", "lost-kernel", old=faulty("scratch"))
    assert result.report["layers"][0]["name"] == "depthwise" and "kernel changed: tuned -> generic" in result.out
    assert result.report["metrics"]["memory"]["verdict"] == "faster"


def test_a_slow_first_call(follow):
    report = follow("A slow first call", "first-call").report
    assert report["layers"][0]["name"] == "stem" and report["metrics"]["latency"]["verdict"] == "same"


def test_a_cost_on_every_run_of_one_layer(follow):
    found = follow("A cost on every run of one layer", "repack").report["reproducer"]
    assert found["reproduced"] and found["nodes"] == ["pointwise"]
    descriptor = "mb1_ic8oc8_ih112oh112kh1sh1dh0ph0_iw112ow112kw1sw1dw0pw0"
    assert descriptor in Path("case/benchdnn.txt").read_text() and descriptor in Path("case/README.md").read_text()
    for script, median in ("run_old.py", 1.6), ("run_new.py", 16.6):
        assert f"median {median:.4f} ms" in subprocess.check_output([sys.executable, f"case/{script}"], text=True)


def test_a_cost_only_on_a_change_of_size(follow):
    report = follow("A cost only on a change of size", "resize").report
    assert report["layers"][0]["name"] == "stem" and report["layers"][0]["change_ms"] == pytest.approx(3 * 15)


def test_dynamic_against_static(follow):
    assert follow("Dynamic against static", "dynamic").report["layers"][0]["op"] == "Relu"
