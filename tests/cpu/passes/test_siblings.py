import pytest

from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, tensor, weights, window
from tests.passes.checking import agrees, primitives_after_passes


def heads(widths, moves=None, depth=64):
    """Every other head has a bias and an activation. The first one's sums are an output too."""
    b, x, outputs = Builder(), tensor(BATCH, HEIGHT, WIDTH, depth), []
    for index, width in enumerate(widths):
        each = moves[index] if moves else window(3)
        y = b.convolve(x, weights(*each.size, depth, width, seed=index), each)
        outputs += [y] if index == 0 else []
        outputs.append(b.map("max", b.add(y, weights(width, seed=index)), 0) if index % 2 == 0 else y)
    return b.finish([x], outputs)


def test_narrow_heads_become_one_convolution():
    graph = heads([1, 4, 1, 10])
    assert primitives_after_passes(graph).count("Convolution") == 1
    agrees(graph, {BATCH: 2, WIDTH: 7})


@pytest.mark.parametrize(
    "graph",
    [heads([8, 16]), heads([1, 1], [window(3), window(3, 2)]), heads([9, 9], [window(1)] * 2, depth=4)],
    ids=["vectors are full", "windows differ", "too shallow to gain"],
)
def test_other_heads_stay_apart(graph):
    assert primitives_after_passes(graph).count("Convolution") == 2
