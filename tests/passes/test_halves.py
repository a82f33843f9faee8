import numpy as np
import pytest

from cliffless.graph.builder import Builder
from cliffless.passes.halves import move_halves
from tests.building import BATCH, tensor
from tests.passes.checking import agrees


def maps_left(graph):
    return [node.output.shape for node in move_halves(graph).nodes if type(node.primitive).__name__ == "Map"]


@pytest.mark.parametrize(("fill", "conversions"), [(0.5, 0), (0.1, 2)])
def test_halves_that_are_only_moved_are_never_widened(fill, conversions):
    b, x = Builder(), tensor(BATCH, 5, 3, dtype=np.float16)
    turned = b.transpose(b.cast(x, np.float32), (0, 2, 1))
    padded = b.pad(b.concat([turned, b.slice(turned, 1, 1, 2)], 1), (0, 0, 1), (0, 0, 2), fill)
    graph = b.finish([x], [b.cast(padded, np.float16)])
    assert len(maps_left(graph)) == conversions
    agrees(graph, {BATCH: 4})


def test_only_the_gathered_rows_of_a_fed_table_are_widened():
    b, table, indices = Builder(), tensor(1000, 8, dtype=np.float16), tensor(3, dtype=np.int64)
    graph = b.finish([table, indices], [b.gather(b.cast(table, np.float32), indices, 0)])
    assert maps_left(graph) == [(3, 8)]
    agrees(graph)


def test_a_broadcast_that_is_computed_on_is_widened_while_it_is_small():
    b, x = Builder(), tensor(1, 8, dtype=np.float16)
    graph = b.finish([x], [b.reduce("max", b.broadcast(b.cast(x, np.float32), (50, 8)), [1])])
    assert maps_left(graph) == [(1, 8)]
