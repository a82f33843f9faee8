import re

import numpy as np
import onnx
import onnx.parser

from tests.cli.commands import command, saved
from tests.session import support
from tests.session.support import model

QUICK = "--duration", "0.01"
BRANCHES = model("""(float[2, 8] x) => (float[2, 8] y, float[2, 8] z) {
    a = Relu(x) z = Abs(x) b = Tanh(a) c = Add(b, x) d = Neg(c) y = Mul(d, a)
}""")
LABELLER = """<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3]>
main (float[50, 2] x) => (string[50] label, seq(map(string, float)) scores) <float half = {0.5}> {
    [squash] squashed = Tanh(x)
    scores = ai.onnx.ml.ZipMap<classlabels_strings=["zebra", "ant"]>(squashed)
    axes = Constant<value_ints=[1]>()
    most = ReduceMax<keepdims=0>(squashed, axes)
    is_high = Greater(most, half)
    level = Cast<to=7>(is_high)
    label = ai.onnx.ml.LabelEncoder<keys_int64s=[0, 1], values_strings=["low", "high"]>(level)
}"""
# A peer that takes one operator for another.
MISTAKEN_ADAPTER = """
import onnx, onnxruntime

def load(path, settings):
    model = onnx.load(path)
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Tanh", "Softsign")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda feed: session.run(None, feed)
"""


def test_a_model_with_free_axes_is_checked_at_several_sizes(tmp_path):
    printed = command("check", saved(tmp_path, support.HOST_STEP), *QUICK)
    assert len(set(re.findall(r"^ *(\d+) +y +0\.0e\+00", printed, re.MULTILINE))) == 3
    assert len(re.findall(r"^ *\d+ +[\d.]+ +[\d.]+ *$", printed, re.MULTILINE)) == 3
    assert "Unique runs in NumPy, as a host step: 1 node, first 'unique0'." in printed
    assert "Yes: cliffless gives the results of onnxruntime" in printed


def test_a_difference_past_the_tolerance_fails_and_names_its_node(tmp_path):
    (tmp_path / "peer.py").write_text(MISTAKEN_ADAPTER)
    arguments = "check", saved(tmp_path, BRANCHES), "--engine", tmp_path / "peer.py", *QUICK
    printed = command(*arguments, status=1)
    assert re.findall(r"(\w+) +\S+ +past the tolerance", printed) == ["y"]
    assert "They part at node 'tanh2' (Tanh), where they differ: in b," in printed
    assert "Yes" in command(*arguments, "--tolerance", "0.5")


def test_strings_and_a_classifiers_scores_are_compared(tmp_path):
    (tmp_path / "peer.py").write_text(MISTAKEN_ADAPTER)
    file = saved(tmp_path, onnx.parser.parse_model(LABELLER).SerializeToString())
    printed = command("check", file, *QUICK)
    assert re.findall(r"^ *(?:\S+ +)?(label|scores) +\S+e", printed, re.MULTILINE) == ["label", "scores"]
    printed = command("check", file, "--engine", tmp_path / "peer.py", *QUICK, status=1)
    assert re.search(r"label has other strings in \d+ of 50 places, first 'low' and 'high'", printed)
    assert re.search(r"scores +\S+ +past the tolerance", printed)


def test_a_model_that_only_the_peer_runs_is_a_no(tmp_path):
    (tmp_path / "peer.py").write_text("def load(path, settings):\n    return lambda feed: [feed['x']]")
    proto = onnx.load_from_string(support.RELU)
    proto.graph.node[0].op_type = "Unheard"
    file = saved(tmp_path, proto.SerializeToString())
    assert re.search("No: .*unsupported.*Unheard", command("check", file, "--engine", tmp_path / "peer.py", status=1))
    assert "error: onnxruntime failed" in command("check", file, status=2)


def test_made_up_sizes_that_the_peer_refuses_are_left_out(tmp_path):
    text = "(float[1, N] x) => (float[?, ?] y) { y = Reshape(x, shape) }"
    printed = command("check", saved(tmp_path, model(text, shape=np.int64([-1, 64]))), *QUICK)
    assert "is left out, since onnxruntime refuses it" in printed
    assert "Yes" in printed
