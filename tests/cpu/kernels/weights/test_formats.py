"""8-bit products are exact on the full range of values, in every format."""

from dataclasses import replace

import numpy as np
import pytest

from cliffless.codegen import integers
from cliffless.codegen.machine import assembly
from cliffless.cpu.kernels.convolutions import gemm
from cliffless.cpu.kernels.products import matmul
from cliffless.cpu.kernels.weights.widened import Singles
from cliffless.cpu.targets import AVX2, AVX512, NEON, host_target
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.recorder import constant
from tests.building import BATCH, HEIGHT, WIDTH, compiled, fused_node, run, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, every_target

DEPTH = sizes.symbol("depth")
CONVOLUTIONS = {
    "first layer": (3, 32, 1, window(3, 2)),
    "uneven padding": (9, 19, 1, window((3, 2), (2, 1), 1, (1, 0), (0, 3))),
    "dilated and grouped": (15, 30, 3, window(3, 1, (2, 3))),
}


def noise(shape, dtype, seed=0):
    """Mostly the type's extremes, on which a saturating instruction goes wrong."""
    limits = np.iinfo(dtype)
    return (
        np.random.default_rng(seed)
        .integers(limits.min - 200, limits.max + 200, shape)
        .clip(limits.min, limits.max)
        .astype(dtype)
    )


def check(kernel, symbols):
    arrays = [
        noise([sizes.evaluate(dim, symbols) for dim in x.shape], x.dtype, seed) if x.constant is None else x.constant
        for seed, x in enumerate(kernel.node.inputs)
    ]
    kernel.check(symbols, arrays=arrays)


def convolution(case, dtype, filters, zeros, zero=None):
    (channels, outputs, groups, moves), b = case, Builder()
    image, zero = tensor(BATCH, HEIGHT, WIDTH, channels, dtype=dtype), zero or constant(117, dtype)
    sums = b.convolve(image, filters((*moves.size, channels // groups, outputs)), moves, groups, (zero, zeros))
    return fused_node(b, b.add(sums, weights(outputs, dtype=np.int32)))


def check_at_several_sizes(kernel):
    for shape in [(1, 2, 1), (2, 7, 5), (1, 20, 31)]:
        check(kernel, dict(zip((BATCH, HEIGHT, WIDTH), shape)))


@pytest.mark.parametrize("case", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
@every_target
def test_convolutions_with_a_zero_point_for_each_channel(target, case):
    node = convolution(case, np.uint8, lambda shape: constant(noise(shape, np.uint8)), constant(noise(case[1], "u1")))
    check_at_several_sizes(Compiled(node, "direct", target, gap=case[0] % 2))


@pytest.mark.parametrize("case", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_weights_and_zero_points_may_come_from_inputs(case):
    zeros, zero = tensor(case[1], dtype=np.uint8), tensor(dtype=np.int8)
    node = convolution(case, np.int8, lambda shape: tensor(*shape, dtype=np.uint8), zeros, zero)
    check_at_several_sizes(Compiled(node, "direct", host_target()))


WINOGRAD = {
    "F(2,3)": (2, (5, 7, 1, window(3))),
    "F(3,3), dilated": (3, (16, 24, 1, window(3, 1, 2))),
    "F(4,3)": (4, (35, 70, 1, window(3))),
    "strided": (4, (8, 16, 1, window(3, 2))),
    "in pieces": (3, (6, 5, 1, window((1, 7)))),
    "groups of an odd depth": (4, (10, 64, 2, window(3))),
}


@pytest.mark.parametrize(("outputs", "case"), WINOGRAD.values(), ids=WINOGRAD)
@every_target
def test_winograd_is_exact_on_bytes(target, outputs, case):
    dtype, zero = (np.int8, tensor(dtype=np.int8)) if outputs == 3 else (np.uint8, None)
    node = convolution(case, dtype, lambda shape: constant(noise(shape, "u1")), constant(noise(case[1], "u1")), zero)
    check_at_several_sizes(Compiled(node, f"winograd{outputs}", target, gap=case[0] % 2))


@pytest.mark.parametrize("sign", [1, -1])
def test_winograd_takes_sums_up_to_what_its_gain_leaves_of_int32(sign):
    def layer(channels):
        def filters(shape):
            return constant(np.full(shape, 127 * sign, np.int8))

        return convolution((channels, 8, 1, window(3)), np.uint8, filters, constant(0, "i1"), constant(0, "u1"))

    most = 2**25 // (9 * 127 * 255)
    kernel, symbols = Compiled(layer(most), "winograd4", host_target()), {BATCH: 1, HEIGHT: 6, WIDTH: 6}
    kernel.check(
        symbols, arrays=[np.full((1, 6, 6, most), 255, np.uint8), *(x.constant for x in kernel.node.inputs[1:])]
    )
    with pytest.raises(AssertionError, match="does not apply"):
        Compiled(layer(most + 1), "winograd4", host_target())


@pytest.mark.parametrize("case", [(19, 19, 19, window(3)), (6, 12, 6, window(5, 2)), (3, 9, 3, window(3, 1, 2))])
@every_target
def test_depthwise_convolutions(target, case):
    zero = tensor(dtype=np.int8) if case[0] == 6 else None
    node = convolution(
        case, np.int8, lambda shape: constant(noise(shape, np.uint8)), constant(noise(case[1], "u1")), zero
    )
    check_at_several_sizes(Compiled(node, "depthwise", target, gap=case[0] % 2))


@every_target
def test_a_product_of_any_run_time_size(target):
    b, zeros = Builder(), (tensor(dtype=np.uint8), tensor(WIDTH, dtype=np.int8))
    product = b.matmul(tensor(BATCH, HEIGHT, DEPTH, dtype=np.uint8), tensor(BATCH, DEPTH, WIDTH, dtype=np.int8), zeros)
    kernel = Compiled(fused_node(b, product), "matmul", target)
    for shape in [(1, 1, 1, 1), (3, 7, 5, 17), (2, 9, 0, 3), (2, 313, 34, 64)]:
        check(kernel, dict(zip((BATCH, HEIGHT, DEPTH, WIDTH), shape)))


@every_target
def test_weights_for_a_few_rows_are_stored_as_bytes(target):
    b, zeros = Builder(), (constant(9, np.uint8), constant(0, np.int8))
    product = b.matmul(tensor(BATCH, 37, dtype=np.uint8), constant(noise((37, 53), np.int8)), zeros)
    kernel = Compiled(fused_node(b, product), "matmul", target)
    stored = max(
        argument.buffer.size for argument in kernel.steps[-1].arguments if getattr(argument, "array", None) is not None
    )
    assert stored < 2 * 37 * 53 or target.is_arm
    for rows in (1, 2, 31):
        check(kernel, {BATCH: rows})


def test_the_largest_products_do_not_saturate():
    b, x = Builder(), tensor(1, 64, dtype=np.uint8)
    product = b.matmul(x, constant(np.full((64, 1), 127, np.int8)), (constant(0, np.uint8), constant(0, np.int8)))
    assert run(compiled(b.finish([x], [product])), np.full((1, 64), 255, np.uint8))[0].item() == 2_072_640


def mostly_small(dtype, zero, share):
    """Filters of which this share lie at the type's ends, often side by side."""

    def filters(shape):
        random = np.random.default_rng(0)
        large = np.repeat(random.random(shape) < share, 2, -2)[..., : shape[-2], :]
        small = (zero + random.integers(-64, 65, shape)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return constant(np.where(large, noise(shape, dtype), small), dtype)

    return filters


@pytest.mark.parametrize(
    ("name", "case", "dtype", "zero"),
    [
        ("pointwise", (333, 70, 1, window(1)), np.int8, 0),
        ("pointwise", (333, 70, 1, window(1)), np.uint8, 1),
        ("direct", (30, 42, 2, window(3, 2, (1, 2))), np.uint8, 250),
        ("direct", (9, 19, 1, window(5)), np.int8, 0),
    ],
)
@every_target
def test_large_weights_take_extra_steps_so_that_pmaddubsw_cannot_saturate(target, name, case, dtype, zero):
    node = convolution(case, np.uint8, mostly_small(dtype, zero, 0.003), constant(zero, dtype))
    kernel = Compiled(node, name, target := replace(target, features=()))
    check_at_several_sizes(kernel)
    brightest = np.full((1, 6, 6, case[0]), 255, np.uint8)
    kernel.check({BATCH: 1, HEIGHT: 6, WIDTH: 6}, arrays=[brightest, *(x.constant for x in node.inputs[1:])])
    assert target.is_arm or "pmaddubsw" in assembly(kernel.steps[-1].code.text, target)


def test_weights_that_are_often_large_are_widened_instead():
    node = convolution((64, 32, 1, window(1)), np.uint8, mostly_small(np.int8, 0, 0.2), constant(0, np.int8))
    target = replace(host_target(), features=())
    assert "pmaddubsw" not in assembly(Compiled(node, "pointwise", target).steps[-1].code.text, target)


def emulated_quads(byte):
    def bytes_of(words, dtype):
        """By shifts, on which LLVM spends far less time than on shuffles."""
        signed = [words.bitcast(np.int32) << (24 - 8 * place) >> 24 for place in range(4)]
        return signed if dtype == np.int8 else [each & 0xFF for each in signed]

    def add_quads(total, left, right):
        return sum((x * y for x, y in zip(bytes_of(left, byte), bytes_of(right, np.int8))), total)

    return add_quads


@pytest.mark.parametrize("byte", [np.uint8, np.int8], ids=["vnni", "sdot"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_words_of_four_bytes_with_the_instruction_emulated(monkeypatch, byte, dtype):
    monkeypatch.setattr(integers, "quad_type", lambda _: np.dtype(byte))
    monkeypatch.setattr(integers, "add_quads", emulated_quads(byte))
    cases = [
        ("direct", CONVOLUTIONS["first layer"], None),
        ("direct", CONVOLUTIONS["dilated and grouped"], tensor(dtype=dtype)),
        ("pointwise", (13, 21, 1, window(1)), tensor(dtype=dtype)),
    ]
    for name, case, zero in cases:
        node = convolution(case, dtype, lambda shape: constant(noise(shape, np.uint8)), constant(128, np.uint8), zero)
        check_at_several_sizes(Compiled(node, name, host_target()))


@pytest.mark.parametrize("byte", [np.uint8, np.int8], ids=["vnni", "sdot"])
@pytest.mark.parametrize(("dtype", "weight_type"), [(np.uint8, np.uint8), (np.int8, np.int8)])
def test_words_of_four_bytes_take_weights_with_any_zero_points(monkeypatch, byte, dtype, weight_type):
    monkeypatch.setattr(integers, "quad_type", lambda _: np.dtype(byte))
    monkeypatch.setattr(integers, "add_quads", emulated_quads(byte))
    zeros = constant(noise(21, weight_type))
    node = convolution((13, 21, 1, window(1)), dtype, lambda shape: constant(noise(shape, weight_type)), zeros)
    kernel = Compiled(node, "pointwise", host_target(), gap=1)
    assert [step.kernel.split("_")[0] for step in kernel.steps] == ["reduce", "pointwise"]
    check_at_several_sizes(kernel)


@pytest.mark.parametrize("name", ["direct", "pointwise"])
def test_words_of_one_element_as_on_plain_neon(monkeypatch, name):
    for module in (gemm, matmul):
        monkeypatch.setattr(module, "choose_format", lambda task: Singles(task.inputs[2]))
    case = CONVOLUTIONS["first layer"] if name == "direct" else (13, 21, 1, window(1))
    node = convolution(case, np.int8, lambda shape: constant(noise(shape, np.uint8)), constant(3, np.uint8))
    check_at_several_sizes(Compiled(node, name, replace(host_target(), multiplies_by_lane=True)))


@pytest.mark.parametrize(
    ("target", "features", "instruction"),
    [
        (AVX2, (), "vpmaddwd"),
        (AVX2, ("avxvnni",), "vpdpbusd"),
        (AVX512, (), "vpmaddwd"),
        (AVX512, ("avx512vnni",), "vpdpbusd"),
        (NEON, (), "smlal"),
        (NEON, ("dotprod",), "sdot"),
    ],
)
def test_each_target_uses_its_best_exact_instruction(target, features, instruction):
    b, x, target = Builder(), tensor(HEIGHT, 64, dtype=np.uint8), replace(target, features=features)
    product = b.matmul(x, constant(noise((64, 32), np.int8)), (constant(9, np.uint8), constant(0, np.int8)))
    (routine,) = [each for each in compiled(b.finish([x], [product]), target).kernels if "matmul" in each.name]
    text = assembly(routine.text, target)
    assert instruction in text
    assert "vpmaddubsw" not in text
