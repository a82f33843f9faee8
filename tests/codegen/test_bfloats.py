from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from cliffless.codegen import bfloats
from cliffless.codegen.function import Function
from cliffless.codegen.machine import assembly
from cliffless.cpu.backend import build_image
from cliffless.cpu.targets import find_target, host_target
from cliffless.graph.bfloats import narrowed, widened
from cliffless.graph.formula import BFLOAT16
from cliffless.runtime.native import LoadedImage
from tests.cpu.kernels.harness import KERNEL

with_and_without_instructions = pytest.mark.parametrize(
    "target", [host_target(bfloat16=True), replace(host_target(), features=())], ids=["host", "plain"]
)


def hard_numbers():
    """Ties both ways, their neighbours, the largest floats, and NaNs whose payload lies in the lower half alone."""
    bits = [0x3F808000, 0x3F818000, 0x3F807FFF, 0x3F808001, 0x7F7FFFFF, 0xFF7F0000, 0x7F800000, 0x7F800001, 0xFFFFFFFF]
    ordinary = np.random.default_rng(0).normal(size=384 - len(bits) - 2).astype(np.float32)
    return np.concatenate([np.array([*bits, 0, 0x80000000], np.uint32).view(np.float32), ordinary])


def call(code, *arrays):
    routine = code.finish()
    image = LoadedImage(build_image([routine], code.target))
    KERNEL(image.function_address(routine.name))(*[array.ctypes.data for array in arrays], *[0] * (5 - len(arrays)))


def rounding(target, lanes):
    code = Function("rounding", target, 5)
    source, destination = map(code.pointer_to, code.parameters, (np.float32, BFLOAT16))
    with code.loop(0, 384, lanes) as index:
        (destination + index).store(bfloats.narrow((source + index).load(lanes)))
    return code


def dot_product(target):
    code = Function("dot_product", target, 5)
    sums, left, right = map(code.pointer_to, code.parameters, (np.float32, np.int32, np.int32))
    lanes = target.lanes(sums.dtype)
    sums.store(bfloats.add_pairs(sums.load(lanes), left.load(lanes), right.load(lanes)))
    return code


def test_numpy_rounds_as_ml_dtypes_does():
    numbers = hard_numbers().reshape(16, -1).T
    with np.errstate(invalid="ignore"):
        expected = numbers.astype(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(widened(narrowed(numbers)), expected)
    assert widened(narrowed(np.array(1.5))).shape == ()


@with_and_without_instructions
@pytest.mark.parametrize("lanes", [1, 2, 4, 12, 16, 32, 48, 128])
def test_any_count_of_lanes_rounds_to_the_nearest_even(target, lanes):
    numbers, result = hard_numbers(), np.zeros(384, BFLOAT16)
    call(rounding(target, lanes), numbers, result)
    np.testing.assert_array_equal(widened(result), widened(narrowed(numbers)))


@with_and_without_instructions
def test_each_lane_gains_the_products_of_its_pair(target):
    lanes = target.lanes(np.dtype(np.float32))
    left, right = np.random.default_rng(0).integers(-200, 200, (2, lanes, 2))
    sums = np.arange(lanes, dtype=np.float32)
    call(dot_product(target), sums, narrowed(left), narrowed(right))
    np.testing.assert_array_equal(sums, np.arange(lanes) + (left * right).sum(1))


@pytest.mark.parametrize(
    ("name", "rounds", "multiplies"),
    [("x86-64-v4", "vcvtne2ps2bf16", "vdpbf16ps"), ("aarch64-linux:neoverse-v1", "bfcvtn2", "bfdot")],
)
def test_only_a_target_for_bfloat16_uses_its_instructions(name, rounds, multiplies):
    for wanted in (True, False):
        target = find_target(name, bfloat16=wanted)
        assert (rounds in assembly(rounding(target, 64).finish().text, target)) == wanted
        assert (multiplies in assembly(dot_product(target).finish().text, target)) == wanted


@pytest.mark.parametrize("name", ["x86-64-v3", "aarch64-linux", "aarch64-linux:cortex-a76", "aarch64-macos"])
def test_a_cpu_without_the_instructions_is_not_given_them(name):
    assert find_target(name, bfloat16=True) == find_target(name)
