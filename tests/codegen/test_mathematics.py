import math

import numpy as np
import pytest

from cliffless.graph.builder import Builder
from tests.building import WIDTH, fused_node, tensor
from tests.kernels.harness import Compiled, every_target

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
