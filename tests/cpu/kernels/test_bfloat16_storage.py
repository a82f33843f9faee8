"""The kernels that compute in float32 on tensors that are stored in bfloat16."""

import numpy as np
import pytest

from cliffless.cpu.passes.bfloat16 import converting
from cliffless.cpu.passes.chaining import chain
from cliffless.graph import bfloats, sizes
from cliffless.graph.builder import Builder
from cliffless.graph.evaluate import evaluate
from cliffless.graph.formula import BFLOAT16, FLOAT32
from cliffless.graph.model import Node, Value
from cliffless.graph.recorder import constant
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, as_numbers, every_bfloat16_target

SHAPES = [(1, 1, 1), (2, 7, 9), (1, 5, 43)]
both_ways = pytest.mark.parametrize(
    ("read", "written"), [(BFLOAT16, BFLOAT16), (BFLOAT16, FLOAT32), (FLOAT32, BFLOAT16)], ids=["both", "in", "out"]
)


def stored(node, read, written, *, rounds_weights=False):
    """The node with its fed floats of one type, and its result of another."""
    inputs = [Value(read, x.shape) if x.constant is None and x.dtype == FLOAT32 else x for x in node.inputs]
    if rounds_weights:
        inputs[1] = Value(BFLOAT16, inputs[1].shape, constant=bfloats.narrowed(inputs[1].constant))
    outputs = [Value(written, node.output.shape)]
    return Node(converting(node.primitive, inputs, outputs), tuple(inputs), tuple(outputs))


def in_float32(nodes, written):
    """A reference that computes the nodes one after another, and rounds only the last result."""

    def reference(arrays, value):
        result, *others = map(as_numbers, arrays)
        for node in nodes:
            inputs = [result, *(others.pop(0) for _ in node.inputs[1:])]
            result = evaluate(node.primitive, inputs, tuple(map(value, node.output.shape)), FLOAT32, value)
        return bfloats.narrowed(result) if written == BFLOAT16 else result

    return reference


def check(node, algorithm, target, read, written):
    kernel = Compiled(stored(node, read, written), algorithm, target, gap=1)
    for shape in SHAPES:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH), shape)), reference=in_float32([node], written))


@every_bfloat16_target
@both_ways
@pytest.mark.parametrize(
    ("algorithm", "group", "channels", "outputs"),
    [("depthwise", 1, 37, 37), ("depthwise", 1, 7, 21), ("grouped", 4, 20, 20)],
)
def test_filters(target, read, written, algorithm, group, channels, outputs):
    b = Builder()
    y = b.convolve(tensor(BATCH, HEIGHT, WIDTH, channels), weights(3, 3, group, outputs), window(3), channels // group)
    y = b.add(b.multiply(y, 37), tensor(*y.shape))  # which makes the result too long for a bfloat16
    check(fused_node(b, y), algorithm, target, read, written)


@every_bfloat16_target
@both_ways
@pytest.mark.parametrize(("algorithm", "operation"), [("pool", "max"), ("pool", "average"), ("planar", "max")])
def test_pools(target, read, written, algorithm, operation):
    b = Builder()
    y = b.pool(operation, tensor(BATCH, HEIGHT, WIDTH, 37), window(2, 2, 1, 0, 1))
    check(fused_node(b, y), algorithm, target, read, written)


@every_bfloat16_target
@both_ways
@pytest.mark.parametrize("channels", [3, 37])
def test_maps_of_long_and_short_rows(target, read, written, channels):
    b = Builder()
    y = b.add(b.multiply(tensor(BATCH, HEIGHT, WIDTH, channels), 1001), tensor(BATCH, 1, 1, channels))
    check(fused_node(b, y), "map", target, read, written)


@every_bfloat16_target
@both_ways
@pytest.mark.parametrize("axis", [1, 3])
def test_resampling(target, read, written, axis):
    b = Builder()
    indices = constant(np.array([[0, 0], [0, -1], [-1, 0]]))
    y = b.resample(tensor(BATCH, HEIGHT, WIDTH, 37), axis, indices, constant([[1, 0], [300, 1], [0.25, 3]], FLOAT32))
    check(fused_node(b, y), "resample", target, read, written)


@every_bfloat16_target
@pytest.mark.parametrize(("expands", "tail"), [(True, "project"), (False, "project"), (True, None), (True, "max")])
@pytest.mark.parametrize("read", [BFLOAT16, FLOAT32], ids=["stored", "staged"])
def test_a_banded_block_multiplies_in_bfloat16(target, expands, tail, read):
    """The clips keep the inner tensors exact in bfloat16. Both depths are odd."""
    height, width = sizes.symbol("height", 128), sizes.symbol("width", 128)

    def layer(channels, compute):
        b = Builder()
        return fused_node(b, compute(b, tensor(BATCH, height, width, channels)))

    expansion = layer(5, lambda b, x: b.clip(b.convolve(x, weights(1, 1, 5, 75), window(1)), 0, 6))
    depthwise = layer(75, lambda b, x: b.clip(b.convolve(x, weights(3, 3, 1, 75), window(3), 75), -9, 9))
    tails = {
        "project": layer(75, lambda b, x: b.convolve(x, weights(1, 1, 75, 19), window(1))),
        "max": layer(75, lambda b, x: b.pool("max", x, window(2, 2, 1, 0, 0))),
    }
    nodes = [*[expansion] * expands, depthwise, *([tails[tail]] if tail else [])]
    rounded = [
        stored(node, BFLOAT16 if index else read, BFLOAT16, rounds_weights=node in (expansion, tails["project"]))
        for index, node in enumerate(nodes)
    ]
    kernel = Compiled(chain(rounded), "banded", target, gap=1)
    for shape in [(1, 2, 2), (2, 7, 7), (1, 23, 50), (23, 4, 2)]:
        kernel.check(dict(zip((BATCH, height, width), shape)), reference=in_float32(nodes, BFLOAT16))
