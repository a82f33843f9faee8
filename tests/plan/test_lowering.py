import numpy as np
import pytest

from cliffless.errors import InputError
from cliffless.formats.layers.movement import pad_by_copying
from cliffless.graph.builder import Builder
from cliffless.graph.model import SourceNode
from cliffless.graph.recorder import constant
from tests.building import BATCH, HEIGHT, WIDTH, compiled, kernels_of, run, tensor, weights, window
from tests.passes.checking import agrees


def test_concatenations_slices_and_reshapes_copy_nothing():
    b, x = Builder(), tensor(BATCH, HEIGHT, WIDTH, 8)

    def mix(x, outputs):
        return b.convolve(x, weights(1, 1, x.shape[-1], outputs), window(1))

    first = mix(x, 6)
    joined = b.concat([b.concat([first, mix(b.slice(first, 3, 1, 4), 3)], 3), mix(x, 5)], 3)
    graph = b.finish([x], [b.reshape(mix(joined, 4), (BATCH, -1))])
    assert kernels_of(agrees(graph, {BATCH: 3, HEIGHT: 2, WIDTH: 5})) == ["pointwise"] * 4


def test_a_value_may_be_several_outputs_and_several_parts():
    b, x = Builder(), tensor(HEIGHT, 3)
    y = b.map("abs", x)
    agrees(b.finish([x], [y, x, b.concat([y, x, y], 0), y, b.concat([y, y], 1), weights(2, 2), b.transpose(y, (1, 0))]))


def test_a_size_from_data_is_checked_before_any_step_uses_it():
    b, x, count = Builder(), tensor(6, 4), tensor(dtype=np.int64)
    doubled = b.multiply(x, 2)
    b.sources = (SourceNode("head", "Slice"),)
    part = b.slice(doubled, 0, 0, b.read_sizes(count)[0])
    graph, data = b.finish([x, count], [b.concat([doubled, b.matmul(part, weights(4, 4))], 0)]), np.ones((6, 4), "f4")
    for rows in (0, 5):
        compilation = agrees(graph, arrays=[data, np.array(rows)])
    for rows in (-1, 7, 2**62):
        with pytest.raises(InputError, match=rf"'head'.*cannot take {rows} elements"):
            run(compilation, data, np.array(rows))


def test_sizes_that_overflow_are_an_error():
    b, x, count = Builder(), tensor(1, 1), tensor(dtype=np.int64)
    (side,) = b.read_sizes(count)
    compilation = compiled(b.finish([x, count], [b.broadcast(x, (side, side))]))
    with pytest.raises(InputError, match=r"64 bits|memory"):
        run(compilation, np.ones((1, 1), "f4"), np.array(2**33))


@pytest.mark.parametrize("flag", [True, False])
def test_branches_may_give_different_sizes(flag):
    b, x, condition = Builder(), tensor(HEIGHT, 4), tensor(dtype=bool)
    (y,) = b.branch(condition, lambda: [b.concat([x, b.map("neg", x)], 0)], lambda: [b.slice(x, 0, 1, 2)])
    agrees(b.finish([x, condition], [b.matmul(y, weights(4, 3))]), arrays=[np.ones((5, 4), "f4"), np.array(flag)])


@pytest.mark.parametrize("trips", [0, 1, 300])
def test_a_loop_grows_swaps_and_stacks_its_values(trips):
    b, x, limit = Builder(), tensor(1, 9), tensor(dtype=np.int64)

    def body(trip, carried):
        grown, first, second = carried
        row = b.add(first, b.cast(trip, np.float32))
        return constant(True), [b.concat([grown, row], 0), second, row], [b.multiply(row, x)]

    agrees(
        b.finish([x, limit], b.loop(limit, None, [x, x, weights(1, 9)], body)),
        arrays=[np.ones((1, 9), "f4"), np.array(trips)],
    )


def test_a_loop_ends_when_its_data_says_so():
    b, x = Builder(), tensor(3)

    def body(_, carried):
        doubled = b.multiply(carried[0], 2)
        return b.map("less", b.reduce("max", doubled, [0]), 1000), [doubled], [doubled]

    _, stacked = run(compiled(b.finish([x], b.loop(None, None, [x], body))), np.array([1, 2, 3], "f4"))
    assert stacked[:, 2].tolist() == [3 * 2**power for power in range(1, 10)]


def test_a_tensor_stays_packed_under_other_names_for_its_sizes():
    b, x, y = Builder(), tensor(4, HEIGHT, 6), tensor(WIDTH)
    renamed = b.assume_shape(b.transpose(x, (2, 0, 1)), (6, 4, WIDTH))
    graph = b.finish([x, y], [b.map("neg", b.reshape(renamed, (6, -1)))])
    compilation = agrees(graph, {HEIGHT: 7, WIDTH: 7})
    assert len(kernels_of(compilation)) == 1
    with pytest.raises(InputError, match="expected shape"):
        run(compilation, np.ones((4, 7, 6), "f4"), np.ones(8, "f4"))


def test_a_tensor_is_copied_once_however_many_of_its_axes_are_padded():
    b, x = Builder(), tensor(2, 9, 11, 16)
    graph = b.finish([x], [pad_by_copying(b, x, (0, 2, 2, 0), (0, 2, 2, 0), "wrap")])
    *sides, middle, top, bottom = kernels_of(agrees(graph))
    assert (sides.count("gather"), middle, top, bottom) == (2, "map", "gather", "gather")
