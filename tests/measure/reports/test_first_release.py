"""The files in first_release were written by version 0.1.0, and are never written again."""

import dataclasses
import html
import json
import re
import shutil
from pathlib import Path

import pytest

from cliffless.cli import terminal
from cliffless.measure.analysis.blame import blame, by_memory
from cliffless.measure.analysis.compare import Comparison
from cliffless.measure.analysis.findings import Finding
from cliffless.measure.records import Side
from cliffless.measure.reports import page, report
from cliffless.measure.reports.bench_tables import bench_tables, cliff_tables, profile_tables
from cliffless.measure.reports.comparison_tables import comparison_tables
from cliffless.measure.reports.decoding import decode
from cliffless.measure.reports.reproducer import Reproducer
from tests.measure.mock_index import offer_from_folder
from tests.measure.support import ADAPTER, QUICK, STORED, cliffless, report_keys, stored_report


def names(*commands):
    return sorted(file.stem for command in commands for file in STORED.glob(f"{command}*.json"))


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


def as_json(content):
    return json.loads(json.dumps(content, default=dataclasses.asdict))


def stored_comparisons(document):
    return [each for each in document.get("steps", [document]) if each["verdict"] != "skipped"]


def read_comparison(written):
    metrics = {}
    for name, metric in written["metrics"].items():
        low, high = metric["interval"]
        metrics[name] = metric | {"estimate": {"ratio": metric["ratio"], "low": low, "high": high}}
    return decode(Comparison, written | {"metrics": metrics})


def read_for_display(document):
    """Return a report's sides, its tables and its changed layers."""
    if document["command"] in ("compare", "bisect"):
        comparison = read_comparison(max(stored_comparisons(document), key=lambda each: len(each["layers"])))
        return comparison.sides, comparison_tables(comparison, None), comparison.layers
    sides = decode(list[Side], document["sides"])
    shown = bench_tables(sides)
    for side, written in zip(sides, document["sides"]):
        if side.layers:
            shown += profile_tables(side, None)
        if "cliffs" in written:
            shown += cliff_tables(side, decode(list[Finding], written["cliffs"]))
    return sides, shown, []


@pytest.mark.parametrize("name", names("bench", "profile"))
def test_every_figure_of_a_stored_benchmark_is_read_back(name):
    for written in stored_report(name)["sides"]:
        content = report.side_content(decode(Side, written))
        content["cliffs"] = decode(list[Finding], written.get("cliffs", []))
        assert_holds(as_json(content), written)


@pytest.mark.parametrize("name", names("compare", "bisect"))
def test_every_figure_of_a_stored_comparison_is_read_back(name):
    document = stored_report(name)
    for written in stored_comparisons(document):
        keys = "verdict", "metric", "ratio", "interval", "metrics", "outputs", "ranked_by", "layers", "sides"
        assert_holds(as_json(report.comparison_content(read_comparison(written))), {key: written[key] for key in keys})
    assert_holds(as_json(decode(Reproducer | None, document["reproducer"])), document["reproducer"])


@pytest.mark.parametrize("name", names("compare"))
def test_stored_layers_are_blamed_as_they_were(name):
    written = stored_report(name)
    old, new = read_comparison(written).sides
    first_call = written["metric"] == "first_call"
    verdict = written["metrics"]["first_call" if first_call else "latency"]["verdict"]
    rows = blame(old.layers, new.layers, verdict, first_call)
    if written["ranked_by"] == "memory":
        rows = by_memory(rows, written["verdict"])
    assert_holds(as_json(rows), written["layers"])


ROWS = {
    "bench": ["median 10.20", "first call YES The first call takes 2.47 times"],
    "bench-cliffs": ["median 5.100", "memory growth depthwise Conv 15.00 100%"],
    "bench-commands": ["median 2.000 4.000", "idle spin n/a A command cannot be probed for this."],
    "profile": ["median 0.057", "The measured limit is 94 GFLOP/s."],
    "profile-onnxruntime": ["depthwise +1 Conv", "CPU NCHWc Conv", "1x3x16x8"],
    "profile-openvino": ["depthwise +1 Conv", "openvino (2026.5.1, CPU)"],
    "compare": ["pointwise Conv 1.500 16.50 +15.00 100%"],
    "compare-first-call": ["stem Conv 17.00 2.000 -15.00 100%", "Outputs differ"],
    "compare-grown": ["latency, ms 5.100 20.10 3.941x (3.941 to 3.941) slower"],
    "compare-memory": ["activation Relu 1.000 41.00 +40.00", "slower (larger)"],
    "compare-saved": ["2 ReorderOutput steps", "new only", "Outputs not checked"],
    "bisect": ["depthwise Conv 1.000 16.00 +15.00 100% kernel changed: tuned -> generic"],
    "bisect-hidden": ["latency, ms 40.00 80.00 2.000x"],
    "bisect-nothing": ["latency, ms 10.00 20.00 2.000x"],
    "bisect-releases": ["old onnxruntime==1.22.0", "conv Conv 2.000 6.000 +4.000 100%"],
    "bisect-two-steps": ["latency, ms 10.00 40.00 4.000x"],
}


@pytest.mark.parametrize("name", names("bench", "profile", "compare", "bisect"))
def test_a_stored_report_shows_its_figures_as_tables_and_as_a_page(name, tmp_path, capsys):
    document = stored_report(name)
    sides, shown, rows = read_for_display(document)
    terminal.show(shown, document["notes"])
    page.write_page(tmp_path / "page.html", name, [], sides, shown, document, rows)
    markup = (tmp_path / "page.html").read_text("utf-8")
    for text in capsys.readouterr().out, html.unescape(re.sub("<[^>]*>", " ", markup)):
        for wanted in ROWS[name] + document["notes"]:
            assert " ".join(wanted.split()) in " ".join(text.split())
    assert markup.count("<circle") == sum(len(process.passes) for side in sides for process in side.processes)


def test_stored_reports_are_compared_through_to_the_page(tmp_path):
    result = cliffless("compare", STORED / "bench.json", STORED / "profile.json", "--html", tmp_path / "page.html")
    assert (result.code, result.report["verdict"]) == (0, "faster")
    assert result.report["metrics"]["latency"]["old"] == pytest.approx(10.2)
    assert result.report["layers"][0]["name"] == "stem" and "stem" in (tmp_path / "page.html").read_text()


def test_two_stored_reports_compare_as_they_did():
    result = cliffless("compare", STORED / "bench-cliffs.json", STORED / "profile-onnxruntime.json")
    written = stored_report("compare-saved")
    del written["created"], written["environment"]
    assert_holds(result.report, written)


def test_an_interrupted_bisection_goes_on_from_its_stored_journal(tmp_path, monkeypatch):
    # These wheels are empty, so a step that was measured again would fail.
    offer_from_folder(tmp_path, monkeypatch, onnxruntime=["1.20.0", "1.21.0", "1.22.0", "1.23.0"])
    [journal] = STORED.glob("journal-*.json")
    (tmp_path / "cache/bisections").mkdir(parents=True)
    shutil.copyfile(journal, tmp_path / "cache/bisections" / journal.name.removeprefix("journal-"))
    ends = "--good", "onnxruntime==1.20.0", "--bad", "onnxruntime==1.23.0"
    result = cliffless("bisect", "conv:ic1oc1ih1", *ends, *QUICK)
    assert (result.code, result.report["culprit"]) == (0, "onnxruntime==1.23.0")
    written = stored_report("bisect-releases")
    del written["created"], written["environment"], written["notes"]
    assert_holds(result.report, written)


def test_a_stored_reproducer_is_measured_on_its_inputs():
    files = STORED / "reproducer-model.onnx", "--input", STORED / "reproducer-inputs_0.npz"
    [side] = cliffless("bench", *files, "--engine", ADAPTER, "--runs", "1").report["sides"]
    assert side["shapes"] == [{"x": [1, 3, 8, 8]}]
    assert [layer["op"] for layer in side["layers"][:-1]] == ["Conv", "Conv", "Relu"]


@pytest.mark.parametrize("name", names("bench", "profile", "compare", "bisect"))
def test_every_key_is_documented(name):
    documented = set(re.findall(r"`(\w+)", (Path(__file__).parents[3] / "docs/reports.md").read_text()))
    assert {key.rpartition(".")[2] for key in report_keys(stored_report(name))} <= documented
