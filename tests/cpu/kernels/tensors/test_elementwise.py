import numpy as np
import pytest

from cliffless.codegen.function import with_callees
from cliffless.cpu.targets import BASELINE, host_target
from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.formula import OPERATIONS
from cliffless.graph.model import Node
from cliffless.graph.recorder import constant
from cliffless.plan.views import View
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor
from tests.cpu.kernels.harness import Compiled, every_target

FLOATS = [0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -7.25, 30, 1e30, -1e30, np.inf, -np.inf, np.nan]


def awkward(dtype):
    if dtype.kind == "f":
        return np.array(FLOATS, dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    return np.array([0, 1, -1, 2, 7, -7, 8, 64, np.iinfo(dtype).min, np.iinfo(dtype).max]).astype(dtype)


@pytest.mark.parametrize("operation", [name for name in OPERATIONS if name not in ("select", "gelu")])
def test_each_operation_matches_numpy_on_awkward_values(operation):
    arity, kinds = OPERATIONS[operation]
    for dtype in map(np.dtype, ["f4", "f8", "i1", "i8", "u4", "?"]):
        if dtype.kind in kinds:
            arrays = [grid.ravel() for grid in np.meshgrid(*[awkward(dtype)] * arity)]
            b = Builder()
            node = fused_node(b, b.map(operation, *(tensor(array.size, dtype=dtype) for array in arrays)))
            kernel = Compiled(node, "map", host_target())
            expected = b.map(operation, *map(constant, arrays)).constant
            np.testing.assert_allclose(
                kernel.run(arrays, {}, 1, at_end=True), expected, rtol=5e-7 * (dtype.kind == "f")
            )


@every_target
def test_axes_broadcast_as_the_run_has_them(target):
    b, other = Builder(), sizes.symbol("other")
    x = b.map("select", tensor(BATCH, 1, 1, dtype=bool), tensor(HEIGHT, WIDTH), tensor(other))
    kernel = Compiled(fused_node(b, x), "map", target)
    for shape in [(1, 1, 1, 1), (2, 3, 77, 77), (2, 3, 77, 1), (3, 2, 1, 9000), (2, 0, 5, 5)]:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH, other), shape)))


@pytest.mark.parametrize("channels", [2, 7, 150])
@every_target
def test_transposes_and_converts(target, channels):
    b = Builder()
    node = fused_node(b, b.cast(tensor(BATCH, WIDTH, channels, dtype=np.uint8), np.float32))
    view = View.new((BATCH, channels, WIDTH), np.dtype(np.uint8)).transposed((0, 2, 1))
    kernel = Compiled(node, "map", target, gap=1, views=[view])
    for width in (1, 19, 500):
        kernel.check({BATCH: 2, WIDTH: width})


@pytest.mark.parametrize("to_planes", [False, True])
@pytest.mark.parametrize("channels", [8, 21, 150])
@every_target
def test_transposes_by_squares_down_to_sizes_that_hold_none(target, channels, to_planes):
    b, axes = Builder(), (channels, WIDTH) if to_planes else (WIDTH, channels)
    node = fused_node(b, b.add(tensor(BATCH, *axes), tensor(BATCH, *axes)))
    turned = View.new((BATCH, *axes[::-1]), np.dtype(np.float32)).transposed((0, 2, 1))
    kernel = Compiled(node, "map", target, views=[turned, View.new((BATCH, *axes), turned.dtype)])
    assert any("squares" in routine.name for routine in with_callees([kernel.steps[0].code]))
    for width in (0, 3, 19, 67, 500):
        kernel.check({BATCH: 2, WIDTH: width})


@pytest.mark.parametrize("target", [host_target(), BASELINE], ids=["by instruction", "by arithmetic"])
def test_float16_converts_exactly_both_ways(target):
    if target.triple != host_target().triple:
        pytest.skip("only the oldest x86 target lacks the instructions")
    b, halves = Builder(), np.arange(2**16, dtype=np.uint16).view(np.float16)
    Compiled(fused_node(b, b.cast(tensor(2**16, dtype=np.float16), np.float32)), "map", target).check(arrays=[halves])
    singles = np.arange(0, 2**32, 2**12, dtype=np.uint32).view(np.float32)
    Compiled(fused_node(b, b.cast(tensor(singles.size), np.float16)), "map", target).check(arrays=[singles])


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.bool_])
@every_target
def test_narrow_types_are_transposed_by_squares_too(target, dtype):
    b = Builder()
    node = fused_node(b, b.cast(tensor(HEIGHT, WIDTH, dtype=dtype), np.float32))
    kernel = Compiled(node, "map", target, views=[View.new((WIDTH, HEIGHT), np.dtype(dtype)).transposed((1, 0))])
    assert any("squares" in routine.name for routine in with_callees([kernel.steps[0].code]))
    for height, width in (1, 50), (37, 3), (70, 300):
        kernel.check({HEIGHT: height, WIDTH: width})


@every_target
def test_long_rows_are_mapped_in_place_and_short_ones_by_boxes(target):
    b = Builder()
    kernel = Compiled(fused_node(b, b.add(tensor(BATCH, HEIGHT, WIDTH), tensor(BATCH, 1, WIDTH))), "map", target)
    for height, width, name in (5, 301, "map_f32"), (3001, 2, "map_f32_boxes"), (2, 70, "map_f32_boxes"):
        symbols = {BATCH: 3, HEIGHT: height, WIDTH: width}
        assert kernel.taken(symbols) == [name]
        kernel.check(symbols)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32])
@every_target
def test_integers_divide_exactly_up_to_their_limits(target, dtype):
    b, limits, random = Builder(), np.iinfo(dtype), np.random.default_rng(0)
    kernel = Compiled(fused_node(b, b.divide(tensor(WIDTH, dtype=dtype), tensor(WIDTH, dtype=dtype))), "map", target)
    divisors = random.integers(limits.min, limits.max, 3000) >> random.integers(0, limits.bits, 3000)
    divisors[(divisors == 0) | (divisors == -1)] = 3
    # Just below, at and just above a multiple, where a rounded quotient would show.
    dividends = (limits.max // divisors * divisors + random.integers(-1, 2, 3000)).clip(limits.min, limits.max)
    expected = np.abs(dividends) // np.abs(divisors) * np.sign(dividends) * np.sign(divisors)
    arrays = [dividends.astype(dtype), divisors.astype(dtype)]
    kernel.check({WIDTH: 3000}, arrays=arrays, reference=lambda *_: expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@every_target
def test_a_fed_square_or_cube_is_a_product_whatever_its_neighbours(target, dtype):
    b = Builder()
    node = fused_node(b, b.map("pow", tensor(WIDTH, dtype=dtype), tensor(WIDTH, dtype=dtype)))
    bases = np.linspace(0.3, 7, 200, dtype=dtype)
    exponents = np.array([2] * 70 + [3, 1.5, 2] * 20 + [3] * 70, dtype)
    result = Compiled(node, "map", target).run([bases, exponents], {WIDTH: 200}, 1, at_end=True)
    np.testing.assert_allclose(result, bases**exponents, rtol=1e-6)
    np.testing.assert_array_equal(result[exponents == 3], (bases * bases * bases)[exponents == 3])


@pytest.mark.parametrize(("dtype", "words"), [(np.uint8, {2: "u16", 4: "u32"}), (np.int16, {2: "u32"})])
@every_target
def test_a_transposition_moves_runs_of_two_or_four_bytes_as_one_element(target, dtype, words):
    source = View.new((HEIGHT, BATCH, WIDTH), np.dtype(dtype)).transposed((1, 0, 2))
    x = tensor(*source.shape, dtype=dtype)
    copy = Node(p.Map(formula.operand(0, x.dtype)), (x,), (tensor(*x.shape, dtype=dtype),))
    kernel = Compiled(copy, "map", target, views=[source])
    for width in range(6):
        symbols = {BATCH: 37, HEIGHT: 70, WIDTH: width}
        (name,) = kernel.taken(symbols)
        assert name.split("_")[1] == words.get(width, "u8" if dtype == np.uint8 else "i16")
        kernel.check(symbols)
