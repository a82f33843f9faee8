import numpy as np
import pytest

from cliffless.formats.layers import windows
from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.evaluate import evaluate
from tests.building import BATCH, HEIGHT, tensor, weights, window
from tests.interpreter import interpret
from tests.passes.checking import signed_inputs

# (channels, outputs, groups, window, the convolutions that it becomes)
VOLUMES = {
    "stacked": (2, 4, 1, window((3, 2, 3), (2, 1, 1), (2, 1, 1)), 1),
    "summed, since it narrows": (6, 2, 1, window((3, 3, 3)), 3),
    "summed, since it has groups": (4, 8, 2, window((2, 3, 3)), 2),
    "across the planes alone": (4, 4, 4, window((3, 1, 1), (1, 2, 3)), 1),
    "pointwise": (6, 2, 1, window((1, 1, 1)), 1),
    "four axes": (1, 4, 1, window((2, 2, 2, 2)), 1),
}
TRANSPOSED = {
    "window equal to stride": window((2, 1, 3), (2, 1, 3), 1, (1, 0, 0), (0, -1, 2)),
    "overlapping": window((5, 3, 3), 2, 1, 1),
    "phases that no tap reaches": window((2, 1, 2), (5, 1, 2), (3, 1, 1), 0, -1),
    "dilated": window((3, 2, 2), 2, (3, 2, 1), 1),
}


def built(convolve, primitive, channels, outputs):
    """Checks the graph against the definition, which holds for any number of axes."""
    moves = primitive.window
    b, x = Builder(), tensor(BATCH, HEIGHT, *(4, 5, 3)[: len(moves.size) - 1], channels)
    filters = weights(*moves.size, channels // primitive.groups, outputs)
    graph = b.finish([x], [convolve(b, x, filters, moves, primitive.groups)])
    for depth in (1, 5):
        (array,) = signed_inputs(graph, {BATCH: 2, HEIGHT: depth})
        (result,) = interpret(graph, [array])
        expected = evaluate(primitive, [array, filters.constant], result.shape, result.dtype, int)
        np.testing.assert_allclose(result, expected, atol=1e-4)
    return graph, result.shape


@pytest.mark.parametrize(("channels", "outputs", "groups", "moves", "count"), VOLUMES.values(), ids=VOLUMES)
def test_a_volume_is_convolved_by_planes(channels, outputs, groups, moves, count):
    graph, _ = built(windows.convolve, p.Convolution(moves, groups), channels, outputs)
    assert sum(isinstance(node.primitive, p.Convolution) for node in graph.nodes) == count


@pytest.mark.parametrize("moves", TRANSPOSED.values(), ids=TRANSPOSED)
def test_a_volume_is_widened_by_phases(moves):
    _, shape = built(windows.convolve_transposed, p.TransposedConvolution(moves, 2), 4, 6)
    assert shape[1] == 4 * moves.strides[0] + moves.spans[0] - moves.before[0] - moves.after[0]
