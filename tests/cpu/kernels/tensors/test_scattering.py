import numpy as np
import pytest

from cliffless.errors import InputError
from cliffless.graph.builder import Builder
from tests.building import HEIGHT, WIDTH, fused_node, tensor
from tests.cpu.kernels.harness import Compiled, every_target


@pytest.mark.parametrize(("operation", "columns"), [(None, 1), ("add", 11), ("max", 700), ("mul", WIDTH)])
@every_target
def test_scatter_applies_repeated_indices_in_order(target, operation, columns):
    b, width = Builder(), 19 if columns is WIDTH else columns
    result = b.scatter(tensor(5, columns), tensor(HEIGHT, dtype=np.int64), tensor(HEIGHT, columns), operation)
    kernel, random = Compiled(fused_node(b, result), "scatter", target), np.random.default_rng(0)
    matrix, rows = (random.choice(np.float32([-1, 1, 2, 0.5]), (count, width)) for count in (5, 40))
    indices, expected = random.integers(0, 4, 40), matrix.copy()
    for index, row in zip(indices, rows):
        combined = {"add": expected[index] + row, "mul": expected[index] * row, "max": np.maximum(expected[index], row)}
        expected[index] = combined.get(operation, row)
    np.testing.assert_array_equal(
        kernel.run([matrix, indices, rows], {HEIGHT: 40, WIDTH: 19}, 3, at_end=True), expected
    )
    with pytest.raises(InputError, match="5"):
        kernel.run([matrix, indices + 2, rows], {HEIGHT: 40, WIDTH: 19}, 1, at_end=True)
