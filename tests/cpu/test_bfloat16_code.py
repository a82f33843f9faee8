"""The machine code of bfloat16 networks. Emulation proves results, and says nothing of speed."""

import re

import numpy as np
import pytest

from tests.cli.commands import command, saved
from tests.cpu.assembly import inner_loops, spills
from tests.cpu.libraries import build_example, call_example, run_example
from tests.cpu.test_cross import ARM_COMPILER, emulator
from tests.session.support import model, noise, reference

PRECISION = ("--precision", "bfloat16")


@pytest.fixture
def network(tmp_path):
    """An odd count of channels, a window for Winograd, a pointwise layer with a residual, and a product."""
    layers = model(
        """(float[1, 3, 24, 24] x) => (float[1, 144, 10] y) {
            first = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, a)
            active = Relu(first)
            second = Conv <pads = [1, 1, 1, 1]> (active, b)
            third = Conv(second, c)
            total = Add(third, active)
            shape = Constant <value = int64[3] {1, 64, 144}> ()
            planes = Reshape(total, shape)
            pixels = Transpose <perm = [0, 2, 1]> (planes)
            y = MatMul(pixels, d)
        }""",
        a=noise(64, 3, 3, 3) / 5,
        b=noise(128, 64, 3, 3) / 24,
        c=noise(64, 128, 1, 1) / 11,
        d=noise(64, 10) / 8,
    )
    return saved(tmp_path, layers)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("aarch64-linux:neoverse-v1", r"bfdot\s"), ("x86-64-v4", r"vdpbf16ps\s.*%zmm")],
    ids=["arm", "avx512"],
)
def test_the_loops_multiply_pairs_and_spill_no_vector(network, target, instruction):
    listing = command("compile", network, "--emit", "asm", "--target", target, *PRECISION)
    products = [loop for _, loop in inner_loops(listing) if re.search(instruction, "\n".join(loop))]
    assert len(products) >= 4
    assert not any(map(spills, products))


def test_a_network_runs_on_an_arm_cpu_with_the_instructions_and_is_refused_by_one_without(network, tmp_path):
    launcher = emulator("max")
    program = build_example(tmp_path, network, "aarch64-linux:neoverse-v1", ARM_COMPILER, *PRECISION)
    x = noise(1, 3, 24, 24)
    (expected,) = reference(network, {"x": x})
    (result,) = run_example(program, x, [np.float32], *launcher)
    error = np.abs(result - expected).max() / np.abs(expected).max()
    assert 1e-4 < error < 0.015
    assert b"this CPU lacks bf16" in call_example(program, x, *emulator("cortex-a76")).stderr
