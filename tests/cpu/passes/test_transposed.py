import pytest

from cliffless.cpu.passes.transposed import expand_transposed_convolutions
from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from tests.building import HEIGHT, WIDTH, tensor, weights, window
from tests.passes.checking import agrees

CASES = {
    "window equal to stride": (window(2, 2, 1, 0), 1),
    "overlapping": (window(4, 2, 1, 1), 1),
    "dilated and grouped": (window((3, 2), (3, 2), (2, 2), (1, 0), (0, 1)), 2),
    "stride 1, dilated": (window(3, 1, 2, 1), 1),
    "stride past the window": (window(1, 3, 1, 0), 1),
    "output padding": (window(3, 2, 1, 0, -1), 4),
    "dilation with no factor of the stride": (window((4, 5), (2, 3), (3, 2), (4, 0), (0, -2)), 1),
    "dilation that shares a factor with the stride": (window((3, 5), (2, 4), (2, 6), 0), 2),
    "one axis": (window((5,), 4, 1, 2), 1),
}


@pytest.mark.parametrize("known", [True, False], ids=["constant weights", "weights from an input"])
@pytest.mark.parametrize(("moves", "groups"), CASES.values(), ids=CASES)
def test_matches_numpy_with_its_epilogue(moves, groups, known):
    b, x = Builder(), tensor(2, *(HEIGHT, WIDTH)[: len(moves.size)], 4)
    filters = (weights if known else tensor)(*moves.size, 4 // groups, 8)
    y = b.map("max", b.add(b.convolve_transposed(x, filters, moves, groups), weights(8)), -1)
    graph = b.finish([x] if known else [x, filters], [y])
    for height, width in [(1, 1), (5, 4)]:
        agrees(graph, {HEIGHT: height, WIDTH: width})


@pytest.mark.parametrize("moves", [window(4, 2, 3), window(2, 2, 2), window(1, 3), window(6, 4, 6)])
def test_the_gaps_that_dilation_and_stride_leave_are_not_multiplied(moves):
    b, x = Builder(), tensor(1, HEIGHT, WIDTH, 4)
    filters = weights(*moves.size, 4, 8)
    graph = expand_transposed_convolutions(b.finish([x], [b.convolve_transposed(x, filters, moves)]))
    (layer,) = [node for node in graph.nodes if isinstance(node.primitive, p.Convolution)]
    assert layer.inputs[1].count == filters.count
