import numpy as np

from cliffless.graph.builder import Builder
from cliffless.passes.duplicates import merge_duplicates
from tests.building import WIDTH, compiled, run, tensor


def test_equal_work_on_equal_constants_is_done_once():
    b, x = Builder(), tensor(WIDTH)
    graph = merge_duplicates(b.finish([x], [b.map("exp", b.multiply(x, 3)) for _ in range(4)]))
    assert len(graph.nodes) == 2


def test_work_that_differs_in_a_sign_of_zero_a_shape_or_an_order_is_kept():
    b, x, y = Builder(), tensor(6), tensor(6)
    outputs = [b.multiply(x, 0.0), b.multiply(x, -0.0), b.subtract(x, y), b.subtract(y, x)]
    outputs += [b.reshape(x, (2, 3)), b.reshape(x, (3, 2)), b.slice(x, 0, 0, 2), b.slice(x, 0, 0, 3)]
    assert len(merge_duplicates(b.finish([x, y], outputs)).nodes) == len(outputs)


def test_merged_outputs_are_still_separate_arrays():
    b, x = Builder(), tensor(WIDTH)
    first, second = run(compiled(b.finish([x], [b.add(x, 1), b.add(x, 1)])), np.float32([1, 2]))
    assert first.tolist() == second.tolist() == [2, 3]
    assert not np.shares_memory(first, second)
