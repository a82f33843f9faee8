import itertools

import pytest

from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, kernels_of, tensor, weights, window
from tests.passes.checking import agrees, primitives_after_passes

FIRST, LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def planar_convolution(b, x, outputs, size=1):
    filters = weights(size, size, x.shape[1], outputs)
    return b.transpose(b.convolve(b.transpose(x, LAST), filters, window(size)), FIRST)


BETWEEN = {
    "gate": lambda b, x: b.multiply(x, b.map("sigmoid", b.reduce("mean", x, [2, 3]))),
    "split and join": lambda b, x: b.concat([b.slice(x, 1, 4, 4), b.map("abs", b.slice(x, 1, 0, 4))], 1),
    "softmax": lambda b, x: b.softmax(x, 1),
    "border": lambda b, x: b.pad(x, [0, 0, 1, 2], [0, 0, 3, 0], 5),
    "constant by channel": lambda b, x: b.map("max", x, weights(8, 1, 1)),
}


@pytest.mark.parametrize("between", BETWEEN.values(), ids=BETWEEN)
def test_only_the_outer_transposes_remain(between):
    b, x = Builder(), tensor(BATCH, 3, HEIGHT, WIDTH)
    graph = b.finish([x], [planar_convolution(b, between(b, planar_convolution(b, x, 8, 3)), 5)])
    assert primitives_after_passes(graph).count("Transpose") == 2
    agrees(graph, {BATCH: 2, HEIGHT: 5, WIDTH: 1})


def test_a_channel_shuffle_is_one_copy_between_convolutions():
    b, x = Builder(), tensor(1, 3, 9, 11)
    y = b.reshape(planar_convolution(b, x, 12, 3), (1, 3, 4, 9, 11))
    y = planar_convolution(b, b.reshape(b.transpose(y, (0, 2, 1, 3, 4)), (1, 12, 9, 11)), 5)
    assert kernels_of(agrees(b.finish([x], [b.transpose(y, LAST)]))) == ["direct", "map", "pointwise"]


@pytest.mark.parametrize("shape", [(24,), (6, 4), (1, 2, 1, 12), (4, 6, 1), (2, 3, 2, 2), (3, 1, 8)])
def test_any_reshape_of_any_transpose_keeps_its_elements(shape):
    b, x = Builder(), tensor(2, 1, 3, 4)
    agrees(b.finish([x], [b.reshape(b.transpose(x, order), shape) for order in itertools.permutations(range(4))]))


def test_a_transposed_addend_does_not_turn_a_stream_of_tokens():
    b, x, places = Builder(), tensor(BATCH, WIDTH, 16), tensor(BATCH, 16, WIDTH)
    stream = b.add(b.matmul(x, weights(16, 16)), b.transpose(places, (0, 2, 1)))
    for _ in range(3):
        stream = b.add(stream, b.matmul(b.normalize(stream, 1e-5), weights(16, 16)))
    graph = b.finish([x, places], [stream])
    assert primitives_after_passes(graph).count("Transpose") == 1
    agrees(graph, {BATCH: 2, WIDTH: 7})
