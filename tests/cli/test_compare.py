import copy
import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

from cliffless.measure.analysis.agreement import check_outputs
from cliffless.measure.analysis.statistics import LOOKS
from cliffless.measure.engines.engine import parse_engine
from cliffless.measure.engines.subject import Subject
from cliffless.measure.reports import scripts
from cliffless.measure.settings import FinderSettings
from tests.measure.support import ADAPTER, QUICK, assert_keeps_its_keys, cliffless, faulty, stored_report, write_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "m.onnx")


@pytest.fixture(scope="module")
def saved(model):
    return [cliffless("bench", model, "--engine", engine, *QUICK).report for engine in (ADAPTER, faulty("overhead"))]


def compare_saved(folder, *reports, options=()):
    for index, report in enumerate(reports):
        (folder / f"{index}.json").write_text(report if isinstance(report, str) else json.dumps(report))
    return cliffless("compare", folder / "0.json", folder / "1.json", *options)


def test_equal_speed_is_same_and_wrong_outputs_are_pointed_out(model):
    result = cliffless("compare", model, "--engine", ADAPTER, "--engine", faulty("wrong"), *QUICK, looks=LOOKS)
    assert (result.code, result.report["verdict"], result.report["interval"]) == (0, "same", pytest.approx([1, 1]))
    assert result.report["outputs"]["agree"] is False and "Warning: the outputs differ" in result.out
    assert re.fullmatch(r"same: .* But the OUTPUTS DIFFER, by up to [\d.]+% .*", result.out.splitlines()[-1])
    assert [len(side["processes"]) for side in result.report["sides"]] == [5, 5]


@pytest.mark.parametrize(("tolerance", "code"), [("0.001", 1), ("1000", 0)])
def test_outputs_past_a_given_tolerance_fail_whatever_the_speed(model, tolerance, code):
    engines = "--engine", ADAPTER, "--engine", faulty("wrong")
    result = cliffless("compare", model, *engines, "--tolerance", tolerance, *QUICK)
    assert (result.code, result.report["verdict"], "OUTPUTS DIFFER" in result.out) == (code, "same", bool(code))


def test_a_tolerance_is_refused_where_there_are_no_outputs():
    result = cliffless("compare", "7", "2", "--engine", "cmd:echo {model}", "--tolerance", "0.1")
    assert result.code == 2 and "--tolerance needs outputs" in result.err


@pytest.mark.parametrize(("limit", "pairs"), [(["--duration", ".001"], 3), (["--runs", "2", "--duration", "9999"], 6)])
def test_noise_is_sampled_to_the_last_look_or_the_end_of_time_and_is_inconclusive(tmp_path, limit, pairs):
    # The processes of the new side take 1 and 4 ms in turn; each starts its program three times.
    noisy = f"cmd:echo >> {tmp_path}/count; echo $(( ($(wc -l < {tmp_path}/count) + 1) / 3 % 2 * 3 + 1 ))"
    engines = "--engine", "cmd:echo 2", "--engine", noisy, "--parse", r"(\d+)"
    result = cliffless("compare", "-", *engines, *limit, looks=(3, 6))
    assert (result.code, result.report["verdict"]) == (125, "inconclusive")
    assert len(result.report["sides"][0]["processes"]) == pairs


def test_two_models_are_compared_with_one_engine():
    result = cliffless("compare", "7", "2", "--engine", "cmd:echo {model}", "--parse", r"(\d+)", *QUICK)
    assert (result.code, result.report["verdict"], result.report["ratio"]) == (0, "faster", pytest.approx(2 / 7))


def test_a_reproducer_grows_until_it_shows_the_change_and_can_hide_the_weights(model, tmp_path):
    engines = "--engine", ADAPTER, "--engine", faulty("neighbour")
    result = cliffless("compare", model, *engines, "--reproducer", tmp_path / "case", "--seeded-weights", *QUICK)
    attempts = [(each["nodes"], each["verdict"]) for each in result.report["reproducer"]["attempts"]]
    assert attempts == [(["depthwise"], "same"), (["stem", "depthwise", "activation"], "slower")]
    assert_keeps_its_keys(result.report)
    written = (tmp_path / "case/model.onnx").read_bytes()
    assert not any(tensor.raw_data[:16] in written for tensor in onnx.load(model).graph.initializer)


def test_a_reproducer_says_when_no_subgraph_shows_the_change(model, tmp_path):
    engine = "cmd:case {model} in */m.onnx) echo 9;; *) echo 2;; esac"
    options = "--parse", r"(\d+)", "--reproducer", tmp_path / "case", *QUICK
    result = cliffless("compare", model, "--engine", "cmd:echo 2", "--engine", engine, *options)
    assert result.report["reproducer"]["reproduced"] is False and "No subgraph" in result.out


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
def test_a_reproducers_script_needs_only_its_engine(tmp_path, engine):
    file = write_model(tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs_0.npz", x=np.zeros((1, 3, 8, 8), np.float32))
    piece = Subject(parse_engine(engine), "model.onnx", inputs=["inputs_0.npz"], file=file)
    scripts.write_scripts([piece, piece], FinderSettings(), tmp_path)
    assert "cliffless" not in (tmp_path / "run.py").read_text()
    assert "median" in subprocess.check_output([sys.executable, tmp_path / "run.py"], text=True)


def test_saved_reports_are_compared_with_a_warning_if_the_machines_differ(saved, tmp_path):
    result = compare_saved(tmp_path, *saved)
    assert result.code == 1 and result.report["layers"][0]["op"] == "(outside any layer)"
    assert "different machines" not in result.out
    moved = saved[1] | {"environment": saved[1]["environment"] | {"cpu": "another"}, "a later field": 1}
    result = compare_saved(tmp_path, moved, saved[0], options=["--threshold", "100"])
    assert result.report["verdict"] == "same" and "different machines" in result.out


@pytest.mark.parametrize(
    ("path", "value", "reason"),
    [
        (["version"], 2, "upgrade cliffless"),
        (["version"], "1", "damaged"),
        (["version"], 0, "no version 0"),
        (["sides", 0, "processes", 0, "phases", "steady", "peak_mb"], -1, "negative"),
        (["sides", 0, "layers", 0, "ms"], 1e299, "layers[0].ms"),
        (["format"], None, "not a cliffless report"),
        (["environment"], [], "environment"),
        (["sides", 0, "processes"], [], "no samples"),
        (["sides", 0, "processes", 0, "turns", 0, 0], [float("nan")], "sides[0].processes[0].turns[0][0][0]"),
        (["sides", 0, "processes", 0, "turns", 0, 0], [-1], "not one time"),
        (["sides", 0, "layers", 0], {}, "layers[0].name is missing"),
    ],
)
def test_a_damaged_or_newer_report_is_refused(saved, tmp_path, path, value, reason):
    holder = report = copy.deepcopy(saved[1])
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    result = compare_saved(tmp_path, saved[0], report)
    assert result.code == 2 and "1.json" in result.err and reason in result.err


def test_a_report_is_known_by_its_content_and_a_model_may_be_json(saved, tmp_path):
    (tmp_path / "baseline").write_text(json.dumps(saved[0]))
    assert cliffless("compare", tmp_path / "baseline", tmp_path / "baseline").report["verdict"] == "same"
    assert "without --engine" in cliffless("compare", tmp_path / "baseline", "--engine", "a", "--engine", "b").err
    engines = "--engine", "cmd:echo 2", "--engine", "cmd:echo 4", "--parse", r"(\d+)"
    assert cliffless("compare", "trees.json", *engines, *QUICK).report["verdict"] == "slower"


def test_memory_ranks_layers_by_their_live_memory_or_says_that_it_cannot(model, tmp_path):
    engines = "--engine", ADAPTER, "--engine", faulty("scratch")
    result = cliffless("compare", model, *engines, "--metric", "memory", "--html", tmp_path / "page.html", *QUICK)
    top = result.report["layers"][0]
    assert (result.code, result.report["ranked_by"]) == (1, "memory") and "Layers by live memory" in result.out
    assert (top["name"], top["old_live_mb"], top["new_live_mb"]) == ("activation", 1, 41)
    assert "live MB" in (tmp_path / "page.html").read_text()
    reports = [stored_report("bench"), stored_report("bench")]
    result = compare_saved(tmp_path, *reports, options=["--metric", "memory"])
    assert result.report["ranked_by"] == "latency" and "layers are ranked by time" in result.out


def test_a_reproducers_commands_keep_the_engines_variables(tmp_path):
    texts = "onnxruntime==1.20.1,env.MODE=a b", "onnxruntime,env.MODE=c"
    pieces = [Subject(parse_engine(text), "model.onnx", file=tmp_path / "model.onnx") for text in texts]
    old, new = scripts.write_scripts(pieces, FinderSettings(), tmp_path)
    assert old.startswith("MODE='a b' uv run") and new.startswith("MODE=c python run.py")


def test_a_cut_off_report_is_refused(saved, tmp_path):
    assert "damaged" in compare_saved(tmp_path, saved[0], json.dumps(saved[1])[:500]).err


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([], "two sides"),
        (["--static", "--shape", "1,3,8,8", "--shape", "1,3,9,9"], "one --shape"),
        (["--static", "--metric", "joy"], "first-call"),
        (["--static", "--threshold", "-5"], "positive percentage"),
        (["--static", "--reproducer", "/"], "not an empty folder"),
    ],
)
def test_wrong_arguments_say_why(model, arguments, reason):
    result = cliffless("compare", model, *arguments)
    assert result.code == 2 and reason in result.err


@pytest.mark.parametrize(
    ("old", "new", "agree"),
    [
        (np.float32([100, np.nan]), np.float32([100.01, np.nan]), True),
        (np.float32([100, 1]), np.float32([100, np.nan]), False),
        (np.float32([1]), np.float32([[1]]), False),
        (np.uint8([0, 9]), np.uint8([1, 8]), True),
        (np.int64([1000000]), np.int64([1000001]), False),
        (np.array(["cat", ""]), np.array(["cat", ""], "U9"), True),
        (np.array(["cat", "dog"]), np.array(["cat", "dogs"]), False),
        (np.array(["1"]), np.int64([1]), False),
    ],
)
def test_outputs_agree_within_rounding_only(old, new, agree):
    assert check_outputs([old], [new]).agree is agree
