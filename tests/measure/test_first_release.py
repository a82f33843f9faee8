"""The reports in first_release were written by version 0.1.0, and are never written again."""

import dataclasses
import json
import re
from pathlib import Path

import pytest

from cliffless.measure import report, saved
from tests.measure.support import STORED, cliffless, report_keys, stored_report


def assert_holds(new, old, path=""):
    """`new` has all of `old`, and perhaps further keys."""
    if isinstance(old, dict):
        for key in old:
            assert_holds(new[key], old[key], f"{path}.{key}")
    elif isinstance(old, list):
        for item, wanted in zip(new, old, strict=True):
            assert_holds(item, wanted, path)
    else:
        assert new == pytest.approx(old), path


@pytest.mark.parametrize("command", ["bench", "profile"])
def test_every_figure_of_a_stored_report_is_read_back(command):
    [side], [written] = saved.read(STORED / f"{command}.json").sides, stored_report(command)["sides"]
    written.pop("cliffs", None)
    assert_holds(json.loads(json.dumps(report.side_content(side), default=dataclasses.asdict)), written)


def test_stored_reports_are_compared_through_to_the_page(tmp_path):
    result = cliffless("compare", STORED / "bench.json", STORED / "profile.json", "--html", tmp_path / "page.html")
    assert (result.code, result.report["verdict"]) == (0, "faster")
    assert result.report["metrics"]["latency"]["old"] == pytest.approx(10.2)
    assert result.report["layers"][0]["name"] == "stem" and "stem" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("command", ["bench", "profile", "compare", "bisect"])
def test_every_key_is_documented(command):
    documented = set(re.findall(r"`(\w+)", (Path(__file__).parents[2] / "docs/reports.md").read_text()))
    assert {key.rpartition(".")[2] for key in report_keys(stored_report(command))} <= documented
