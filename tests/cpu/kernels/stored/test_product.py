from dataclasses import replace

import numpy as np
import pytest

from cliffless.codegen.machine import assembly
from cliffless.cpu.kernels.stored.arithmetic import choose_arithmetic
from cliffless.cpu.kernels.stored.layout import Lines
from cliffless.cpu.kernels.stored.packing import panel_layout
from cliffless.cpu.kernels.stored.tiles import Tiles, tiles_routine
from cliffless.cpu.targets import AVX2, AVX512, NEON, host_target
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.stored import Coding
from tests.building import fused_node, tensor, weights
from tests.cpu.kernels.harness import Compiled, every_target, integers
from tests.cpu.kernels.stored.matrices import LEVELS, stored, with_stored_weights

ROWS = sizes.symbol("rows", 20)
# The coding, the depth, the columns, and the types of zero points and of scales.
INTEGERS = {
    "4 bits": (Coding("unsigned", 4, 32), 583, 83),
    "4 bits with zero points": (Coding("unsigned", 4, 128), 200, 70, np.uint8, np.float16),
    "2 bits with float zero points": (Coding("unsigned", 2, 16), 75, 9, np.float32),
    "2 bits in long blocks": (Coding("unsigned", 2, 64), 150, 21, np.float32),
    "8 bits": (Coding("unsigned", 8, 64), 100, 40, np.uint8),
    "signed, down the columns": (Coding("signed", 4, 24, axis=0), 61, 33, np.int8),
    "one long block": (Coding("signed", 8, 1024), 300, 17),
}
FLOATS = {
    "levels": (Coding("index", 4, 64, levels=LEVELS, high_first=True), 90, 37),
    "float16": (Coding("float", 16, axis=0), 270, 67),
    "bfloat16": (Coding("bfloat", 16), 45, 20),
}


def product(coding, depth, columns, *types):
    b = Builder()
    matrix = b.widen(stored(coding, (columns, depth) if coding.axis else (depth, columns), *types))
    result = with_stored_weights(
        b, b.matmul(tensor(ROWS, depth), b.transpose(matrix, (1, 0)) if coding.axis else matrix)
    )
    return fused_node(b, b.map("max", b.add(b.add(result, weights(columns)), tensor(ROWS, columns)), -500))


def bare_product(matrix, rows):
    b = Builder()
    result = with_stored_weights(b, b.matmul(tensor(rows, matrix.shape[1]), b.transpose(b.widen(matrix), (1, 0))))
    return Compiled(fused_node(b, result), "stored", host_target())


def arrays_for(node, rows):
    """Each group of the left operand reaches 127, so that rounding it to 8 bits changes nothing."""
    random = np.random.default_rng(rows)
    arrays = [integers(random, (rows, x.shape[1])) if x.constant is None else x.constant for x in node.inputs]
    arrays[0][:, ::8] = random.choice([-127, 127], arrays[0][:, ::8].shape)
    return arrays


@pytest.mark.parametrize("case", (INTEGERS | FLOATS).values(), ids=INTEGERS | FLOATS)
@every_target
def test_floats_give_exact_sums_for_few_rows_and_many(target, case):
    kernel = Compiled(product(*case), "stored", target, gap=1)
    for rows in 1, 7, 14, 17, 23:
        kernel.check({ROWS: rows})
    assert [kernel.taken({ROWS: rows})[-1].split("_")[-1] for rows in (1, 16, 17)] == ["few", "few", "many"]


@pytest.mark.parametrize("case", INTEGERS.values(), ids=INTEGERS)
@every_target
def test_bytes_give_exact_sums_of_what_needs_no_rounding(target, case):
    kernel = Compiled(product(replace(case[0], multiplies_bytes=True), *case[1:]), "stored", target, gap=1)
    for rows in 1, 7, 14, 17, 23:
        kernel.check({ROWS: rows}, arrays=arrays_for(kernel.node, rows))


@pytest.mark.parametrize("multiplies_bytes", [False, True])
def test_rows_and_depth_that_outgrow_the_cache_are_taken_in_parts(multiplies_bytes):
    node = product(Coding("unsigned", 4, 32, multiplies_bytes=multiplies_bytes), 1100, 300)
    kernel = Compiled(node, "stored", replace(host_target(), l2_bytes=2**16))
    kernel.check({ROWS: 70}, arrays=arrays_for(node, 70))


@pytest.mark.parametrize("rows", [2, 20])
def test_rounding_keeps_within_half_a_step_and_passes_on_what_is_not_finite(rows):
    matrix = stored(Coding("unsigned", 4, 32, multiplies_bytes=True), (20, 96))
    x = np.random.default_rng(0).standard_normal((rows + 3, 96), np.float32)
    x[0], x[1, 40], x[2, 7] = 0, np.nan, np.inf
    y = bare_product(matrix, rows + 3).run([x], {}, 1, at_end=True)
    assert not y[0].any()
    assert not np.isfinite(y[1:3]).any()
    half_steps = np.abs(x[3:]).reshape(rows, 3, 32).max(-1).repeat(32, -1) / 254
    assert (np.abs(y[3:] - x[3:] @ matrix.widened().T) <= half_steps @ np.abs(matrix.widened().T)).all()


@pytest.mark.parametrize("rows", [7, 21])
def test_each_row_keeps_the_accuracy_of_float32_whatever_its_scale_and_its_outliers(rows):
    matrix = stored(Coding("unsigned", 4, 32), (70, 640), np.uint8)
    x = np.random.default_rng(0).standard_normal((rows, 640), np.float32)
    x[:2] *= np.float32([[1e-25], [1e25]])
    x[2, ::100] *= 1e4
    x[3] = np.abs(x[3])
    x[4], x[5, 40], x[6, 7] = 0, np.nan, np.inf
    y = bare_product(matrix, rows).run([x], {}, 1, at_end=True)
    assert not np.isfinite(y[5:7]).any()
    x, y = np.delete(x, [5, 6], 0), np.delete(y, [5, 6], 0)
    exact = x.astype(np.float64) @ matrix.widened().T
    assert (np.abs(y - exact).max(1) <= 1e-6 * np.abs(exact).max(1)).all()


@pytest.mark.parametrize("rows", [2, 18])
def test_the_largest_codes_and_elements_overflow_no_sum(rows):
    matrix = stored(Coding("unsigned", 4, 32), (16, 64))
    matrix.codes[...] = 0xFF
    x = np.full((rows, 64), np.nextafter(np.float32(2), np.float32(0)))
    x[1] *= -1
    y = bare_product(matrix, rows).run([x], {}, 1, at_end=True)
    np.testing.assert_allclose(y, x @ matrix.widened().T, atol=1e-3)


@pytest.mark.parametrize(
    ("target", "bits", "block", "digits"),
    [
        (replace(AVX512, features=("avx512vnni",)), 4, 32, 3),
        (replace(AVX2, features=("avxvnni",)), 2, 128, 3),
        (replace(AVX512, features=("avx512vnni",)), 8, 32, 1),
        (replace(AVX512, features=("avx512vnni",)), 4, 16, 1),
        (AVX512, 4, 32, 1),
    ],
)
def test_floats_become_three_bytes_where_vnni_makes_that_faster(target, bits, block, digits):
    layout = panel_layout(Lines(stored(Coding("unsigned", bits, block), (64, 256)), are_rows=True), target)
    assert choose_arithmetic(layout, target, multiplies_bytes=False).digits == digits


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (AVX2, "vpmaddubsw"),
        (replace(AVX2, features=("avxvnni",)), "vpdpbusd"),
        (replace(AVX512, features=("avx512vnni",)), "vpdpbusd"),
        (replace(NEON, features=("dotprod",)), "sdot"),
    ],
)
def test_bytes_are_multiplied_with_the_best_instruction(target, instruction):
    layout = panel_layout(Lines(stored(Coding("unsigned", 4, 32), (64, 64)), are_rows=True), target)
    routine = tiles_routine(Tiles(choose_arithmetic(layout, target, multiplies_bytes=True), (1,), target))
    assert instruction in assembly(routine.text, target)
