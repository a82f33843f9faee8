import pytest

from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import find_target
from cliffless.graph.builder import Builder
from cliffless.passes.storage import head_of
from tests.building import tensor, weights, window


def noisy_layers(channels):
    """The positions of those that may be noisy, in a row of 3x3 convolutions with these numbers of channels."""
    b = Builder()
    x = image = tensor(1, 48, 48, channels[0])
    for outputs in channels[1:]:
        x = b.convolve(x, weights(3, 3, x.shape[-1], outputs), window(3))
    backend = CpuBackend(find_target("x86-64-v4", bfloat16=True), bfloat16=True)
    graph = backend.use_bfloat16(b.finish([image], [x]))
    return [index for index, node in enumerate(graph.nodes) if head_of(node).may_be_noisy]


@pytest.mark.parametrize(("layers", "noisy"), [(1, 0), (6, 0), (7, 1), (19, 5)])
def test_at_most_a_third_of_the_layers_may_be_noisy_and_none_of_a_shallow_network(layers, noisy):
    assert len(noisy_layers([64] * (layers + 1))) == noisy


def test_the_layer_that_saves_most_is_chosen():
    assert noisy_layers([32, 32, 32, 128, 128, 32, 32, 32]) == [3]
