import json

import pytest

from tests.measure.support import ADAPTER, QUICK, assert_keeps_its_keys, cliffless, faulty, write_model


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "a model \u00e9.onnx")


def test_bench_keeps_phases_and_sizes_apart_and_fails_over_a_limit(model):
    shapes = "--shape", "1,3,8,8", "--shape", "x=1,3,16,8"
    result = cliffless(
        "bench", model, "--engine", faulty("first-call"), *shapes, "--runs", "3", "--max-ms", "10", "--max-mb", "9999"
    )
    [side] = result.report["sides"]
    summary = side["summary"]
    times = {name: phase["ms"] for name, phase in summary["phases"].items() if name not in ("start", "import")}
    assert times == pytest.approx({"load": 20, "prepare": 30, "first_call": 25.2, "steady": 10.2})
    assert all(each["virtual_mb"] > each["peak_mb"] >= each["resident_mb"] > 5 for each in summary["phases"].values())
    assert [each["first_ms"] for each in summary["per_shape"]] == pytest.approx([20.1, 5.1])
    assert summary["samples"] == len(side["processes"]) == 3
    assert result.code == 1 and result.report["failures"] == [
        f"{side['engine']}: its median of 10.2 ms is over the limit of 10 ms"
    ]
    assert all(word in result.out for word in ("geometric mean", "p99", "1x3x16x8"))


@pytest.mark.parametrize(
    ("fault", "cliffs"),
    [
        ("unseen", {"first_call": "depthwise", "unseen_sizes": "depthwise", "memory_growth": "depthwise"}),
        ("resize", {"first_call": "stem", "sizes_in_turn": "stem", "unseen_sizes": "stem"}),
        ("dynamic", {"dynamic_against_static": "activation"}),
    ],
)
def test_the_probes_find_the_planted_cliffs_and_no_others(model, fault, cliffs):
    result = cliffless("bench", model, "--engine", faulty(fault), "--cliffs", "--runs", "1", "--duration", "600")
    findings = result.report["sides"][0]["cliffs"]
    assert {each["probe"]: each["layers"][0]["name"] for each in findings if each["cliff"]} == cliffs
    assert len(findings) == 6 and f"has {len(cliffs)} cliff" in result.out
    assert_keeps_its_keys(result.report)


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino", "cliffless"])
def test_a_profile_keeps_fusion_and_gives_the_models_own_names(tmp_path, engine):
    model = write_model(tmp_path / "m.onnx", ("/stem/Conv", "", "act", ""))
    result = cliffless("profile", model, "--engine", engine, "--runs", "1", "--trace", tmp_path / "trace.json")
    [side] = result.report["sides"]
    layers = [layer for layer in side["layers"] if layer["op"] == "Conv"]
    assert {name for layer in layers for name in layer["nodes"]} == {"/stem/Conv", "Conv_1", "act", "Conv_3"}
    assert all(layer["kernel"] and layer["first_ms"] > 0 for layer in layers)
    assert side["details"]["provider"].startswith("CPU") and side["layers"][-1]["op"] == "(outside any layer)"
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"first call", "call", layers[0]["name"]} <= {event["name"] for event in events if event["ph"] == "X"}
    if engine == "cliffless":
        assert layers[0]["flops"] == 2 * 112 * 112 * 8 * 27 and layers[0]["live_mb"] > 0
        assert layers[0]["share_of_limit"] == pytest.approx(layers[0]["gflops"] / side["limit_gflops"])
        assert_keeps_its_keys(result.report)
    else:
        assert side["summary"]["input_ms"] > 0 and side["summary"]["phases"]["prepare"]["ms"] > 0


@pytest.mark.parametrize("engine", ["litert", "openvino", "cliffless"])
def test_a_tflite_profile_names_the_models_operators(shared, engine):
    result = cliffless("profile", shared / "models/resnet8_cifar_float.tflite", "--engine", engine, "--runs", "1")
    nodes = {name for layer in result.report["sides"][0]["layers"] for name in layer["nodes"]}
    assert {"CONV_2D_0", "CONV_2D_10", "FULLY_CONNECTED_14"} <= nodes


@pytest.mark.parametrize(
    ("layer", "status", "text"),
    [
        ("'nodes': 'stem'", 0, "Conv"),
        ("'flops': float('nan')", 2, "nan as its flops"),
        ("'ms': None", 2, "needs a name"),
    ],
)
def test_an_adapters_layers_are_read_or_refused(model, tmp_path, layer, status, text):
    methods = f"def run(self, feed): pass\n def layers(self): return [{{'name': 'a', 'ms': 1, {layer}}}]"
    (tmp_path / "a.py").write_text(f"class Engine:\n {methods}\ndef load(model, settings): return Engine()")
    result = cliffless("profile", model, "--engine", tmp_path / "a.py", "--runs", "1")
    assert result.code == status and text in result.out + result.err


def test_a_command_gets_an_input_whose_path_holds_an_equals_sign(tmp_path):
    (tmp_path / "day=1.txt").write_text("7")
    options = "--engine", "cmd:cat {input}", "--parse", r"(\d+)", "--input", tmp_path / "day=1.txt", "--runs", "1"
    assert cliffless("bench", "-", *options).report["sides"][0]["summary"]["steady"]["median"] == 7


def test_a_command_gives_its_timings_in_any_unit_with_layers_and_memory():
    output = r"init 9 ms\nconv took 1500 us\nrun 2000 us\nrun 4000 us\nrun {threads}000 us\nrss 12\n"
    patterns = (
        r"run (?P<us>\d+)",
        r"init (?P<first>\d+)",
        r"(?P<layer>\w+) took (\d+) (?P<unit>\w+)",
        r"rss (?P<mb>\d+)",
    )
    options = [f"--parse={pattern}" for pattern in patterns]
    result = cliffless(
        "bench", "on/the/phone", "--engine", f"cmd:printf '{output}'", *options, "--threads", "3", *QUICK
    )
    [side] = result.report["sides"]
    assert (side["summary"]["steady"]["median"], side["summary"]["peak_mb"]) == (3, 12)
    assert side["processes"][0]["first_ms"] == [9] and side["layers"][0]["ms"] == 1.5


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["none.onnx", "--engine", ADAPTER], "no such file"),
        (["x", "--engine", "cmd:echo hello", "--parse", r"(\d+) ms"], "It printed:\nhello"),
        (["x", "--engine", "cmd:echo 1 ms; exit 3", "--parse", r"(\d+) ms"], "exited with 3"),
        (["x", "--engine", "cmd:echo 1,5 ms", "--parse", r"(\S+) ms"], "no commas"),
        (["conv:ic1oc1ih1", "--engine", "onnxruntime,provider=CUDAExecutionProvider"], "has no CUDAExecutionProvider"),
        (["conv:ic1oc1ih1", "--engine", "onnxruntime,speed=11"], "cannot use speed=11"),
        (["conv:ic1oc1ih1", "--engine", "litert"], "only .tflite"),
        (["conv:ic1oc1ih1", "--max-ms", "inf"], "not a finite number"),
        (["conv:ic1oc1ih1", "--duration", "inf"], "not a finite number"),
        (["~nobody-at-all/m.onnx"], "no such file"),
        (["conv:ic1oc1ih1", "--html", "/nowhere/a.html"], "folder does not exist"),
    ],
)
def test_an_error_says_what_is_wrong_and_exits_with_2(arguments, reason):
    result = cliffless("bench", *arguments)
    assert result.code == 2 and reason in result.err
