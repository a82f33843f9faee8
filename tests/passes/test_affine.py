import numpy as np

from cliffless.graph.builder import Builder
from cliffless.graph.recorder import constant
from tests.building import tensor, weights, window
from tests.passes.checking import agrees


def normalised(b, x):
    sums = b.add(b.convolve(x, weights(3, 3, 4, 6), window(3)), weights(6))
    return sums, b.add(
        b.divide(b.subtract(sums, weights(6, seed=1)), constant(np.arange(1, 7), "f4")), weights(6, seed=2)
    )


def test_batch_norm_becomes_weights_and_one_bias():
    b, x = Builder(), tensor(1, 5, 5, 4)
    (node,) = agrees(b.finish([x], [normalised(b, x)[1]])).graph.nodes
    assert [term.operation for term in node.primitive.epilogue.terms() if term.arguments] == ["add"]


def test_a_value_inside_the_chain_is_still_computed():
    b, x = Builder(), tensor(1, 5, 5, 4)
    agrees(b.finish([x], normalised(b, x)))


def test_an_infinite_scale_stays_out_of_the_weights():
    b, x = Builder(), tensor(3, 4)
    scaled = b.divide(b.matmul(x, weights(4, 2)), constant([0, 2], "f4"))
    agrees(b.finish([x], [scaled]))
