"""ONNX's own node tests. Those in known_failures.txt fail, and that list may only shrink."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from cliffless import backend
from cliffless.errors import InputError, UnsupportedError

SHARDS = 8
LINES = (Path(__file__).parent / "known_failures.txt").read_text().splitlines()
KNOWN_FAILURES = {line.removesuffix(" ?") for line in LINES if line and not line.startswith("#")}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def failure(case):
    try:
        prepared = backend.prepare(case.model)
        for inputs, expected in case.data_sets:
            Runner.assert_similar_outputs(arrays(expected), prepared.run(arrays(inputs)), case.rtol, case.atol)
    except Exception as error:
        return repr(error)[:300]
    return None


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_tests_pass_unless_known_to_fail(cases, shard):
    chosen = cases[len(cases) * shard // SHARDS : len(cases) * (shard + 1) // SHARDS]
    failures = {case.name: error for case in chosen if (error := failure(case))}
    assert {name: error for name, error in failures.items() if name not in KNOWN_FAILURES} == {}
    fixed = {case.name for case in chosen} & set(LINES) - set(failures)
    assert not fixed, "these pass now: take them off the list"


def test_the_list_of_known_failures_is_short_and_names_real_tests(cases):
    assert {case.name for case in cases} >= KNOWN_FAILURES
    assert len(KNOWN_FAILURES) <= 73


def test_one_node_runs_and_its_outputs_have_names():
    node = onnx.helper.make_node("Softmax", ["x"], ["y"])
    assert backend.run_node(node, [np.zeros((1, 2, 2), np.float32)], opset_version=11)["y"].max() == 0.25


def test_other_devices_and_wrong_input_counts_are_refused():
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]> g (float x) => (float y) { y = Neg(x) }')
    assert backend.run_model(model, np.float32(2)) == (-2,)
    with pytest.raises(UnsupportedError, match="CUDA"):
        backend.prepare(model, "CUDA:0")
    with pytest.raises(InputError, match="takes 1 inputs"):
        backend.run_model(model, [])
