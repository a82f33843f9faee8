"""Products whose weights are bfloat16 round their left operand, and sum in float32."""

from dataclasses import replace

import numpy as np
import pytest

from cliffless.graph import bfloats, formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.formula import BFLOAT16, FLOAT32
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, every_bfloat16_target

CONVOLUTIONS = {
    "first layer": (3, 32, 1, window(3, 2)),
    "uneven padding": (9, 19, 1, window((3, 2), (2, 1), 1, (1, 0), (0, 3))),
    "odd groups, dilated": (15, 30, 3, window(3, 1, (2, 3))),
    "two outputs": (35, 2, 1, window(3)),
    "usual": (32, 80, 1, window(3)),
}
either_storage = pytest.mark.parametrize("stored", [FLOAT32, BFLOAT16], ids=["float32", "bfloat16"])


def in_bfloat16(builder, product, stored):
    """The product's node with rounded weights, a bias and a residual. Its tensors have the type `stored`."""
    node = fused_node(builder, product)
    left, right = node.inputs
    residual = formula.cast(formula.operand(2, stored), FLOAT32)
    biased = formula.apply("add", formula.operand(0, FLOAT32), formula.operand(1, FLOAT32))
    epilogue = formula.cast(formula.apply("add", biased, residual), stored)
    inputs = (
        Value(stored, left.shape),
        Value(BFLOAT16, right.shape, constant=bfloats.narrowed(right.constant)),
        weights(*[1] * (len(product.shape) - 1), product.shape[-1]),
        Value(stored, product.shape),
    )
    output = Value(stored, product.shape)
    return replace(node, primitive=p.Fused(node.primitive, 2, epilogue), inputs=inputs, outputs=(output,))


def convolution(case, stored, filters=weights):
    channels, outputs, groups, moves = case
    b = Builder()
    image = tensor(BATCH, HEIGHT, WIDTH, channels)
    return in_bfloat16(b, b.convolve(image, filters(*moves.size, channels // groups, outputs), moves, groups), stored)


def normal(*shape):
    return constant(np.random.default_rng(0).normal(size=shape), np.float32)


def sizes_of(*shape):
    return dict(zip((BATCH, HEIGHT, WIDTH), shape))


def noise_for(node, symbols):
    def noise(value):
        numbers = np.random.default_rng(1).normal(size=[sizes.evaluate(dim, symbols) for dim in value.shape])
        return bfloats.narrowed(numbers) if value.dtype == BFLOAT16 else numbers.astype(np.float32)

    return [noise(value) if value.constant is None else value.constant for value in node.inputs]


@pytest.mark.parametrize("name", ["direct", "tapwise"])
@pytest.mark.parametrize("case", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
@every_bfloat16_target
def test_a_convolution_matches_numpy_at_any_image_size(target, case, name):
    stored = FLOAT32 if case[0] == 9 else BFLOAT16
    kernel = Compiled(convolution(case, stored), name, target, gap=case[0] % 2)
    for shape in [(1, 2, 1), (2, 7, 5), (1, 20, 31)]:
        kernel.check(sizes_of(*shape))


@either_storage
@pytest.mark.parametrize(("depth", "columns"), [(1, 20), (64, 70), (77, 3), (4200, 64), (4201, 64)])
@every_bfloat16_target
def test_a_product_matches_numpy_for_any_count_of_rows(target, depth, columns, stored):
    b = Builder()
    node = in_bfloat16(b, b.matmul(tensor(HEIGHT, depth), weights(depth, columns)), stored)
    kernel = Compiled(node, "matmul", target, gap=columns % 2)
    for rows in (1, 8, 61):
        kernel.check({HEIGHT: rows})


@every_bfloat16_target
def test_each_matrix_of_a_batch_has_its_own_weights(target):
    b = Builder()
    node = in_bfloat16(b, b.matmul(tensor(3, HEIGHT, 21), weights(3, 21, 20)), FLOAT32)
    Compiled(node, "matmul", target).check({HEIGHT: 9})


@every_bfloat16_target
def test_a_float32_operand_is_rounded_to_the_nearest(target):
    b = Builder()
    node = in_bfloat16(b, b.matmul(tensor(9, 150), normal(150, 20)), FLOAT32)
    Compiled(node, "matmul", target).check(arrays=noise_for(node, {}), tolerance=1e-6)


@pytest.mark.parametrize("name", ["pointwise", "direct"])
@every_bfloat16_target
def test_a_nan_after_an_odd_count_of_channels_stays_in_its_own_pixel(target, name):
    node = convolution((5, 20, 1, window(1)), FLOAT32)
    symbols = sizes_of(1, 3, 3)
    arrays = noise_for(node, symbols)
    arrays[0][0, 1, 1, 0] = np.nan
    result = Compiled(node, name, target).run(arrays, symbols, 1, at_end=True)
    assert np.isnan(result[0, 1, 1]).all()
    assert np.isnan(result).sum() == 20


@either_storage
@every_bfloat16_target
def test_planes_are_read_and_written_in_either_type(target, stored):
    Compiled(convolution((3, 4, 1, window(3, 2)), stored), "planar", target).check(sizes_of(2, 5, 150))


@pytest.mark.parametrize("case", [(33, 20, 1, window(3)), (16, 70, 1, window(3, 2))], ids=["odd", "strided"])
@either_storage
@every_bfloat16_target
def test_winograd_with_small_patches_is_exact_on_small_integers(target, stored, case):
    kernel = Compiled(convolution(case, stored), "winograd2", target)
    for shape in [(1, 2, 1), (2, 9, 14)]:
        kernel.check(sizes_of(*shape))


@pytest.mark.parametrize(("name", "taps"), [("winograd2", 3), ("winograd4", 3), ("winograd2", 5)])
@every_bfloat16_target
def test_winograd_errs_little_more_than_rounding_its_operands_does(target, name, taps):
    node = convolution((32, 32, 1, window(taps)), FLOAT32, normal)
    symbols = sizes_of(1, 12, 12)
    Compiled(node, name, target).check(symbols, arrays=noise_for(node, symbols), tolerance=2**-7)


@every_bfloat16_target
def test_large_patches_multiply_in_bfloat16_only_with_leave_to_be_noisy(target):
    node = convolution((33, 32, 1, window(3)), FLOAT32, normal)
    symbols = sizes_of(1, 12, 13)
    arrays = noise_for(node, symbols)
    noisy = replace(node, primitive=replace(node.primitive, head=replace(node.primitive.head, may_be_noisy=True)))
    kernel = Compiled(noisy, "winograd4", target)
    kernel.check(symbols, arrays=arrays, tolerance=2**-5)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        kernel.check(symbols, arrays=arrays, tolerance=2**-7)
