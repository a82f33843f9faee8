import numpy as np
import pytest

from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.formula import OPERATIONS
from tests.building import BATCH, HEIGHT, WIDTH, tensor, weights
from tests.cuda.harness import OnGpu
from tests.interpreter import interpret

pytestmark = pytest.mark.usefixtures("gpu")
TYPES = ["float32", "float64", "int8", "int32", "int64", "uint8", "uint32", "uint64", "bool"]


def edge_cases(dtype):
    if dtype.kind == "f":
        numbers = [0.0, -0.0, 0.3, -0.7, 0.5, 1, -1, 1.5, 2.5, -3, 7, 25, -50, 100, np.inf, -np.inf, np.nan]
        return np.array(numbers, dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    numbers = [0, 1, 2, 7, -1, -7, limits.bits - 1, limits.bits, limits.min, limits.max]
    return np.array([number for number in numbers if number >= limits.min], dtype)


@pytest.mark.parametrize("name", TYPES)
def test_every_operation_agrees_with_numpy_on_edge_cases(name):
    dtype = np.dtype(name)
    values = edge_cases(dtype)
    arrays = [grid.ravel() for grid in np.meshgrid(values, values)]
    b = Builder()
    x, y = (tensor(arrays[0].size, dtype=dtype) for _ in range(2))
    arguments = {1: [x], 2: [x, y], 3: [b.map("less", x, y), x, y]}
    operations = [operation for operation, (_, kinds) in OPERATIONS.items() if dtype.kind in kinds]
    compiled = OnGpu(b, [x, y], *(b.map(each, *arguments[OPERATIONS[each][0]]) for each in operations))
    for operation, result, expected in zip(operations, compiled.run(*arrays), interpret(compiled.graph, arrays)):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, rtol=2e-5, atol=1e-30, err_msg=operation, strict=True)
        else:
            np.testing.assert_array_equal(result, expected, err_msg=operation, strict=True)


@pytest.mark.parametrize("source", ["float32", "float16", "int8", "uint64", "bool"])
def test_casts_and_literals(source):
    b = Builder()
    x = tensor(5, dtype=source)
    casts = [b.cast(x, dtype) for dtype in ("float16", "float64", "int16", "uint8", "int64", "bool")]
    sums = [
        b.add(b.cast(x, dtype), number) for dtype, number in [("uint64", 2**63), ("float32", -np.inf), ("int8", -5)]
    ]
    OnGpu(b, [x], *casts, *sums).check(arrays=[np.array([0, 1, 2.75, 100, 3]).astype(source)])


def test_a_zero_keeps_its_sign():
    b = Builder()
    x = tensor(2)
    results = OnGpu(b, [x], b.map("neg", x), b.multiply(x, -0.0)).run(np.array([0, -0.0], np.float32))
    assert [np.signbit(result).tolist() for result in results] == [[True, False]] * 2


def test_operands_broadcast_even_when_only_the_run_shows_it():
    b = Builder()
    x, y = tensor(BATCH, HEIGHT, 6), tensor(BATCH, WIDTH, 1)
    compiled = OnGpu(b, [x, y], b.multiply(b.add(x, y), weights(6)))
    for height, width in (200, 200), (1, 7), (7, 1), (0, 1):
        compiled.check({BATCH: 2, HEIGHT: height, WIDTH: width})


def test_a_transpose_goes_by_tiles_only_where_both_axes_fill_them():
    b = Builder()
    x = tensor(BATCH, HEIGHT, WIDTH)
    compiled = OnGpu(b, [x], b.add(b.transpose(x, (0, 2, 1)), 1))
    for height, width, kernel in (33, 70, "map_f32_transposing"), (3, 70, "map_f32"), (16, 15, "map_f32"):
        symbols = {BATCH: 2, HEIGHT: height, WIDTH: width}
        assert compiled.taken(symbols) == [kernel]
        compiled.check(symbols)


def test_slices_pads_and_concatenations():
    b = Builder()
    x = tensor(HEIGHT, 9)
    backwards = b.slice(x, 1, 7, 4, -2)
    padded = b.pad(b.concat([backwards, b.slice(x, 1, 1, 3)], 1), (1, 2), (2, 0), 5)
    OnGpu(b, [x], padded, x).check({HEIGHT: 5})


def test_counts_and_sizes():
    b = Builder()
    x = tensor(HEIGHT, WIDTH)
    compiled = OnGpu(b, [x], b.iota(HEIGHT), b.size_tensor([WIDTH * 2**33, 3, sizes.minimum(HEIGHT, 5)]))
    compiled.check({HEIGHT: 1100, WIDTH: 2})
