"""Patterns that exporters write, which should cost no compile, host step or copy that they do not need."""

import numpy as np
import pytest

import cliffless
from cliffless.errors import UnsupportedError
from cliffless.graph import primitives as p
from cliffless.graph.sizes import nominal
from cliffless.session import compiling
from tests.formats.onnx.support import assert_agrees, assert_close, floats, parse, peer_session, read, run, single


@pytest.fixture
def compiles(monkeypatch):
    monkeypatch.setenv("CLIFFLESS_NO_CACHE", "1")
    models, compile_model = [], compiling.compile_model
    monkeypatch.setattr(compiling, "compile_model", lambda *given: models.append(given[0]) or compile_model(*given))
    return models


def kinds(model):
    return [type(node.primitive) for node in read(model).graph.nodes]


@pytest.mark.parametrize(
    ("text", "shapes", "count"),
    [
        ("(float[a, b, 3] x) => (y) { y = Squeeze(x) }", [(1, 5, 3), (1, 9, 3), (2, 7, 3), (4, 70, 3), (1, 1, 3)], 3),
        ("(float[] x) => (y) { y = Relu(x) }", [(2, 3), (50, 4), (7,), (8,)], 2),
        (
            "(float[a, 2, b] x) => (y) { z = MaxPool<kernel_shape=[4], strides=[4]>(x) y = Squeeze(z) }",
            [(1, 2, 40), (1, 2, 50), (1, 2, 63), (1, 2, 7), (1, 2, 6), (1, 2, 8)],
            4,
        ),
    ],
)
def test_a_rank_that_depends_on_shapes_costs_no_compile_for_each_length(compiles, text, shapes, count):
    model = parse(text)
    session, peer = cliffless.InferenceSession(model.SerializeToString()), peer_session(model)
    for shape in shapes:
        assert_close(session.run(None, {"x": floats(*shape)}), peer.run(None, {"x": floats(*shape)}))
    assert len(compiles) == count


def test_a_waveform_is_tuned_for_a_length_that_its_windows_fit():
    model, _ = single("Conv", floats(1, 1, 900), floats(4, 1, 400), strides=[160])
    assert nominal(read(model).graph.outputs[0].shape[2]) == 98


def test_a_size_computed_in_floats_has_its_true_nominal_value():
    model = parse(
        """(float[batch, tokens] x) => (y) <int64[1] rest = {-1}> {
            n = Shape<start=1>(x) real = Cast<to=1>(n) root = Sqrt(real) side = Cast<to=7>(root)
            shape = Concat<axis=0>(rest, side, side) y = Reshape(x, shape) }"""
    )
    assert list(map(nominal, read(model).graph.outputs[0].shape)) == [1, 8, 8]
    assert_agrees(model, {"x": floats(2, 9)})


def test_counting_by_non_zero_and_assigning_by_scatter_need_no_host_step():
    model = parse(
        """(float[a, 3] x, float[b, 3] rows) => (y) {
            n = Shape<end=1>(rows) ones = ConstantOfShape<value=int64[1] {1}>(n) found = NonZero(ones)
            places = Transpose(found) y = ScatterND(x, places, rows) }"""
    )
    assert p.Host not in kinds(model)
    for count in 0, 2:
        assert_agrees(model, {"x": floats(5, 3), "rows": floats(count, 3)})


def test_non_zero_of_repeated_zeros_finds_nothing():
    model = parse("(float[a] x) => (y) { n = Shape(x) zeros = ConstantOfShape(n) y = NonZero(zeros) }")
    assert_agrees(model, {"x": np.ones(4, np.float32)})


@pytest.mark.parametrize(("largest", "expected"), [(1, [3, 0, 2, 4, 1]), (0, [4, 0, 2, 3, 1])])
def test_top_k_is_compiled_and_puts_nan_last(largest, expected):
    x = np.float32([[0], [np.nan], [-0.0], [7], [-2]])
    model, feeds = single("TopK", x, [5], outputs=2, axis=0, largest=largest)
    assert p.Host not in kinds(model)
    assert_close(run(model, feeds), [x[expected], np.array(expected)[:, None]])


def test_a_model_laid_out_for_one_cpu_asks_for_its_original():
    model, _ = single("com.microsoft.nchwc.ReorderInput", floats(1, 8, 2, 2))
    with pytest.raises(UnsupportedError, match="that it was optimised from"):
        read(model)


@pytest.mark.parametrize(
    "split",
    [
        "one = Constant<value_int=1>() rows = SplitToSequence<keepdims=0>(x, one)",
        "n = Shape<end=1>(x) ones = ConstantOfShape<value=int64[1] {1}>(n) rows = SplitToSequence(x, ones)",
        "n = Constant<value_ints=[70]>() ones = ConstantOfShape<value=int64[1] {1}>(n) rows = SplitToSequence(x, ones)",
    ],
    ids=["unbind", "repeat_interleave", "folded lengths"],
)
def test_a_loop_over_the_rows_of_a_tensor_needs_no_sequence(split):
    model = parse(
        "(float[a, b] x) => (y) {"
        + split
        + """ count = SequenceLength(rows)
            y = Loop<body = trip (int64 i, bool go) => (bool on, row) { on = Identity(go) row = SequenceAt(rows, i) }>(
                count, "") }"""
    )
    (loop,) = (node.primitive for node in read(model).graph.nodes if isinstance(node.primitive, p.Loop))
    assert p.Host not in kinds(model) + [type(node.primitive) for node in loop.body.nodes]
    assert_agrees(model, {"x": floats(70, 3)})
