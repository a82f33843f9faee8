import math

import numpy as np
import pytest

from cliffless.codegen.function import Function
from cliffless.codegen.mathematics import library
from cliffless.cpu.targets import BASELINE, host_target
from cliffless.graph.builder import Builder
from tests.building import WIDTH, fused_node, tensor
from tests.cpu.kernels.harness import Compiled, every_target

# One in 8,191 of all normal float32 numbers, and a dense sweep of where activations bend.
BITS = np.arange(2**23, 255 * 2**23, 8191, dtype=np.uint32).view(np.float32)
SWEEP = np.concatenate([BITS, -BITS, np.linspace(-20, 20, 100_001, dtype=np.float32)])


def softplus(b, x):
    return b.map("log", b.add(b.map("exp", x), 1))


FUNCTIONS = {
    "exp": (lambda b, x: b.map("exp", x), np.exp, 4e-7),
    "log": (lambda b, x: b.map("log", x), np.log, 4e-7),
    "tanh": (lambda b, x: b.map("tanh", x), np.tanh, 4e-7),
    "erf": (lambda b, x: b.map("erf", x), np.vectorize(math.erf), 4e-7),
    "sigmoid": (lambda b, x: b.map("sigmoid", x), lambda x: 1 / (1 + np.exp(-x)), 6e-7),
    "silu": (lambda b, x: b.multiply(x, b.map("sigmoid", x)), lambda x: x / (1 + np.exp(-x)), 6e-7),
    "mish": (
        lambda b, x: b.multiply(x, b.map("tanh", softplus(b, x))),
        lambda x: x * np.tanh(np.logaddexp(0, x)),
        8e-7,
    ),
}


@pytest.mark.parametrize(("build", "exact", "bound"), FUNCTIONS.values(), ids=FUNCTIONS)
@every_target
def test_relative_error_is_within_its_bound(target, build, exact, bound):
    b = Builder()
    result = Compiled(fused_node(b, build(b, tensor(WIDTH))), "map", target).run([SWEEP], {WIDTH: SWEEP.size}, 1, True)
    with np.errstate(all="ignore"):
        expected = exact(SWEEP.astype(float))
        expected = np.where(np.abs(expected) > np.finfo(np.float32).max, expected * np.inf, expected)
    np.testing.assert_allclose(result, expected, rtol=bound, atol=2e-36)


def computed(target, build, *arrays):
    b = Builder()
    node = fused_node(b, build(b, *(tensor(WIDTH) for _ in arrays)))
    kernel = Compiled(node, "map", target)
    assert not kernel.steps[0].slow
    return kernel.run(arrays, {WIDTH: arrays[0].size}, 1, True)


def assert_close(result, exact, arrays, bound):
    with np.errstate(all="ignore"):
        expected = exact(*(array.astype(float) for array in arrays))
        expected = np.where(np.isinf(expected.astype(np.float32)), expected * np.inf, expected)
    np.testing.assert_allclose(result, expected, rtol=bound, atol=2e-36)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(result[zeros]), np.signbit(expected[zeros]))


SPECIAL = np.array([0, 1, 0.5, 2, 3, 88.7, 89.4, 2**24 + 2, 3e38, np.inf, np.nan], np.float32)
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])
NEAR_ONE = (1 + np.arange(-2000, 2000) * 2.0**-24).astype(np.float32)
QUARTER_TURNS = (np.arange(1, 3_000_000, 61) * (np.pi / 2)).astype(np.float32)
BOUNDS = dict.fromkeys(["expm1", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "asinh", "acosh", "atanh"], 4e-7)
# With and without fused multiply-add, which changes every rounding.
two_targets = pytest.mark.parametrize("target", [host_target(), *([] if host_target().is_arm else [BASELINE])])


@pytest.mark.parametrize(("name", "bound"), [*BOUNDS.items(), ("sinh", 8e-7), ("cosh", 8e-7)])
@two_targets
def test_library_functions_are_vectorised_within_their_bounds(target, name, bound):
    x = np.concatenate([SPECIAL, SWEEP, NEAR_ONE, -NEAR_ONE, QUARTER_TURNS, SPECIAL])
    assert_close(computed(target, lambda b, x: b.map(name, x), x), getattr(np, name), [x], bound)


@pytest.mark.parametrize(("name", "bound"), [("pow", 6e-7), ("atan2", 4e-7)])
@two_targets
def test_functions_of_two_arguments_follow_c_in_every_special_case(target, name, bound):
    random = np.random.default_rng(0)
    bases = np.concatenate([SWEEP, NEAR_ONE])
    with np.errstate(all="ignore"):  # exponents that take the results over the whole range
        reaching = (random.uniform(-90, 90, bases.size) / np.log(np.abs(bases))).astype(np.float32)
    pairs = [
        np.meshgrid(SPECIAL, SPECIAL),
        (bases, reaching),
        (bases, reaching.round()),
        (bases, random.permutation(bases)),
    ]
    arrays = [np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1)]
    assert_close(computed(target, lambda b, x, y: b.map(name, x, y), *arrays), getattr(np, name), arrays, bound)


@two_targets
def test_a_huge_angle_does_not_change_its_neighbours(target):
    x = np.linspace(-9, 9, 4000, dtype=np.float32)
    mixed = np.where(np.arange(x.size) % 5, x, np.float32(1e20))
    alone, beside = (computed(target, lambda b, x: b.map("sin", x), angles) for angles in (x, mixed))
    np.testing.assert_array_equal(alone[x == mixed], beside[x == mixed])


@pytest.mark.parametrize("name", ["sin", "cos", "tanh"])
@two_targets
def test_doubles_are_vectorised_within_a_few_last_places(target, name):
    quarter_turns = np.arange(0, 3_000_000, 61) * (np.pi / 2)
    x = np.concatenate([SPECIAL, SWEEP.astype(float) * 1.1, quarter_turns, [1e-300, 1e300]])
    b = Builder()
    kernel = Compiled(fused_node(b, b.map(name, tensor(WIDTH, dtype=np.float64))), "map", target)
    assert not kernel.steps[0].slow
    result = kernel.run([x], {WIDTH: x.size}, 1, True)
    with np.errstate(invalid="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(float)
    np.testing.assert_allclose(result, expected, rtol=4 * 2.0**-52)
    np.testing.assert_array_equal(result[x == 0].view(np.int64), expected[x == 0].view(np.int64))


def test_calls_of_the_c_library_are_found_in_callees_too():
    inner, outer = Function("inner", host_target(), 1), Function("outer", host_target(), 1)
    library("exp", inner.parameters[0].to(np.float64))
    outer.call_routine(inner.finish(), 0)
    assert outer.library_calls() == ["exp"]


def test_a_kernel_that_always_calls_the_c_library_is_marked_slow():
    b = Builder()
    (step,) = Compiled(fused_node(b, b.map("exp", tensor(WIDTH, dtype=np.float64))), "map", host_target()).steps
    assert step.slow
    assert "C library" in step.reason


@two_targets
def test_gelu_is_within_its_bound_and_exact_in_its_tails(target):
    x = np.concatenate([SWEEP, np.float32([np.inf, np.nan])])
    result, wide = computed(target, lambda b, x: b.map("gelu", x), x), x.astype(float)
    expected = wide * np.vectorize(math.erfc)(-wide / math.sqrt(2)) / 2
    allowed = 1.2e-6 * np.abs(wide) + 2e-38
    assert (np.abs(result[:-2] - expected[:-2]) <= allowed[:-2]).all()
    np.testing.assert_array_equal(result[~(np.abs(x) < 20)], np.maximum(x, 0)[~(np.abs(x) < 20)])
