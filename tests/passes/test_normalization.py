import numpy as np
import pytest

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.passes.duplicates import merge_duplicates
from cliffless.passes.layout import sink_transposes
from cliffless.passes.normalization import recognize_normalizations
from tests.building import HEIGHT, WIDTH, tensor, weights
from tests.interpreter import interpret

SCALE, SHIFT = weights(12), weights(12, seed=1)


def centered(b, x, axis=-1):
    return b.subtract(x, b.reduce("mean", x, [axis]))


def square(b, x, axis=-1):
    return b.add(b.reduce("mean", b.multiply(x, x), [axis]), 0.01)


def root(b, x, axis=-1):
    return b.map("sqrt", square(b, x, axis))


def as_tensorflow_does(b, x):
    factor = b.multiply(b.divide(1, root(b, centered(b, x))), SCALE)
    return b.add(b.multiply(x, factor), b.subtract(SHIFT, b.multiply(b.reduce("mean", x, [-1]), factor)))


def channels_first(b, x):
    deviation = centered(b, b.transpose(x, (0, 2, 1)), 1)
    return b.divide(deviation, root(b, deviation, 1))


# The centred ones work out their deviation twice, as some exporters do.
RECOGNISED = {
    "layer norm": (lambda b, x: b.divide(centered(b, x), root(b, centered(b, x))), True),
    "by a reciprocal": (lambda b, x: b.multiply(b.divide(1, root(b, centered(b, x))), centered(b, x)), True),
    "tensorflow": (as_tensorflow_does, True),
    "channels first": (channels_first, True),
    "rms norm": (lambda b, x: b.divide(x, root(b, x)), False),
    "rms norm by a power": (lambda b, x: b.multiply(x, b.map("pow", square(b, x), -0.5)), False),
    "scaled first": (lambda b, x: b.multiply(x, b.multiply(SCALE, b.divide(1, root(b, x)))), False),
}
LEFT_ALONE = {
    "another axis": lambda b, x: b.divide(x, root(b, x, 1)),
    "not centred above": lambda b, x: b.divide(x, root(b, centered(b, x))),
    "multiplied by the root": lambda b, x: b.multiply(x, root(b, x)),
    "unbiased": lambda b, x: b.divide(x, b.map("sqrt", b.divide(b.reduce("sum", b.multiply(x, x), [-1]), 11))),
    "epsilon outside": lambda b, x: b.divide(x, b.add(root(b, x), 0.1)),
}


def rewritten_and_checked(build, width=12):
    b, x = Builder(), tensor(2, HEIGHT, width)
    results = build(b, x)
    graph = b.finish([x], results if isinstance(results, list) else [results])
    rewritten = recognize_normalizations(sink_transposes(merge_duplicates(graph)))
    array = np.random.default_rng(0).normal(1, 2, (2, 5, 12)).astype(np.float32)
    for result, expected in zip(interpret(rewritten, [array]), interpret(graph, [array]), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)
    return [node.primitive for node in rewritten.nodes if isinstance(node.primitive, p.Normalize | p.Reduce)]


@pytest.mark.parametrize("width", [12, WIDTH], ids=["fixed", "dynamic"])
@pytest.mark.parametrize(("build", "is_centered"), RECOGNISED.values(), ids=RECOGNISED)
def test_each_spelling_becomes_one_primitive(build, is_centered, width):
    assert rewritten_and_checked(build, width) == [p.Normalize(float(np.float32(0.01)), is_centered, axis=2)]


@pytest.mark.parametrize("build", LEFT_ALONE.values(), ids=LEFT_ALONE)
def test_near_misses_are_left_alone(build):
    assert not any(isinstance(primitive, p.Normalize) for primitive in rewritten_and_checked(build))


def test_an_inner_value_that_is_also_an_output_is_still_computed():
    kinds = map(type, rewritten_and_checked(lambda b, x: [b.divide(x, inner := root(b, x)), inner]))
    assert set(kinds) == {p.Normalize, p.Reduce}
