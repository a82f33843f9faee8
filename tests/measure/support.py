"""A tiny model, a simulated engine and a way to call the command line, for the finder's tests."""

import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from cliffless.cli import main

ADAPTER = str(Path(__file__).with_name("simulated_adapter.py"))
STORED = Path(__file__).with_name("first_release")
QUICK = "--runs", "2", "--warmup", "1"


def faulty(fault):
    return f"{ADAPTER},fault={fault}"


def stored_report(command):
    return json.loads((STORED / f"{command}.json").read_bytes())


def report_keys(value, path=""):
    """The path of every key, with all the items of a list taken together. Inputs and details vary."""
    if isinstance(value, list):
        return {key for item in value for key in report_keys(item, path)}
    if not isinstance(value, dict) or path.endswith(("shapes", "details")):
        return set()
    return {key for name, item in value.items() for key in (f"{path}.{name}", *report_keys(item, f"{path}.{name}"))}


def assert_keeps_its_keys(report):
    """A report has every key that the first release gave it."""
    assert report_keys(stored_report(report["command"])) - report_keys(report) == set()


def write_model(file, names=("stem", "depthwise", "activation", "pointwise")):
    rng = np.random.default_rng(1)
    shapes = {"w0": (8, 3, 3, 3), "w1": (8, 1, 3, 3), "w2": (8, 8, 1, 1)}
    weights = [numpy_helper.from_array(rng.standard_normal(shape, np.float32), name) for name, shape in shapes.items()]
    nodes = [
        helper.make_node("Conv", ["x", "w0"], ["a"], names[0], strides=[2, 2], pads=[1] * 4),
        helper.make_node("Conv", ["a", "w1"], ["b"], names[1], group=8, pads=[1] * 4),
        helper.make_node("Relu", ["b"], ["c"], names[2]),
        helper.make_node("Conv", ["c", "w2"], ["y"], names[3]),
    ]
    source = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, "height", "width"])
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * 4)
    graph = helper.make_graph(nodes, "tiny", [source], [result], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), file)
    return file


def cliffless(*arguments, looks=(2,)):
    """Run a command in this process. The result has `code`, `out`, `err`, and `report` if one was written.

    A simulated clock has no noise, so two pairs of processes do unless a test asks for the real `looks`.
    """
    out, err = io.StringIO(), io.StringIO()
    with tempfile.TemporaryDirectory() as folder:
        words = list(map(str, arguments))
        words += [] if "--json" in words else ["--json", f"{folder}/report.json"]
        file = Path(words[words.index("--json") + 1])
        with mock.patch.object(sys, "argv", ["cliffless", *words]), pytest.raises(SystemExit) as stop:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
                with mock.patch.multiple("cliffless.measure.analysis.compare", LOOKS=looks, _PROFILED_PAIRS=1):
                    main()
        report = json.loads(file.read_text()) if file.exists() else None
    assert "Traceback" not in err.getvalue(), err.getvalue()
    return SimpleNamespace(code=stop.value.code, out=out.getvalue(), err=err.getvalue(), report=report)
