"""Quantised layers run on bytes, and each is within one step of its exact value."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import cliffless
from cliffless.cpu.targets import AVX2, AVX512
from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.recorder import constant
from tests.building import BATCH, HEIGHT, WIDTH, compiled, kernels_of, run, tensor, window
from tests.cpu.kernels.weights.test_formats import noise
from tests.cpu.planning import no_machine_code
from tests.interpreter import interpret

CHANNELS = 40
VNNI = replace(AVX512, features=("avx512vnni",))


class Layer(Builder):
    """A layer between a dequantisation and a quantisation. In float64 it gives the exact values."""

    def __init__(self, dtype, real=np.float32):
        super().__init__()
        self.dtype, self.real, self.middle = dtype, real, 128 if dtype == np.uint8 else 0
        self.input = tensor(BATCH, HEIGHT, WIDTH, CHANNELS, dtype=dtype)
        self.x = self.dequantize(self.input, self.number(0.02), constant(self.middle - 31, dtype))

    def number(self, value):
        return constant(np.float32(value), self.real)

    def filters(self, *shape):
        count = shape[-1]
        zeros = constant(self.middle + np.arange(count) % 5 * (self.dtype == np.uint8), self.dtype)
        return self.dequantize(constant(noise(shape, self.dtype)), self.number(np.linspace(1e-3, 2e-3, count)), zeros)

    def biased(self, sums, reach=9000):
        count = sums.shape[-1]
        scales = self.number(np.float32(0.02) * np.linspace(1e-3, 2e-3, count).astype(np.float32))
        bias = constant(np.random.default_rng(0).integers(-reach, reach, count), np.int32)
        return self.add(sums, self.dequantize(bias, scales, constant(0, np.int32)))

    def rounded(self, x, scale=0.03, zero=7):
        return self.quantize(x, self.number(scale), constant(self.middle + zero, self.dtype))

    def conv(self, size, outputs, groups=1, stride=1, x=None):
        weights = self.filters(size, size, CHANNELS // groups, outputs)
        return self.convolve(x or self.x, weights, window(size, stride), groups)

    def unscaled(self, x):
        return self.rounded(x, 0.02, -31)


LAYERS = {
    "convolution": (["direct"], lambda b: b.rounded(b.clip(b.biased(b.conv(3, 21, stride=2)), -1, 2))),
    "pointwise": (["pointwise"], lambda b: b.rounded(b.map("max", b.biased(b.conv(1, 32)), 0), zero=-128)),
    "float bias": (["pointwise"], lambda b: b.rounded(b.add(b.conv(1, 32), b.number(np.linspace(-1, 1, 32))))),
    "tiny output scale": (["pointwise"], lambda b: b.rounded(b.conv(1, 32), 1e-12)),
    "bias near overflow": (["pointwise"], lambda b: b.rounded(b.biased(b.conv(1, 8), 2**31 - 1), 500)),
    "depthwise": (["depthwise"], lambda b: b.rounded(b.biased(b.conv(3, CHANNELS, CHANNELS)), 0.01)),
    "depthwise by two": (["depthwise"], lambda b: b.rounded(b.conv(5, 2 * CHANNELS, CHANNELS, 2), 0.01)),
    "depthwise with a huge bias": (
        ["depthwise"],
        lambda b: b.rounded(b.biased(b.conv(3, CHANNELS, CHANNELS), 2**26), 20),
    ),
    "padded": (["direct"], lambda b: b.rounded(b.conv(3, 8, x=b.pad(b.x, (0, 0, 1, 0), (0, 2, 0, 0))))),
    "transposed weights": (
        ["matmul"],
        lambda b: b.rounded(
            b.matmul(
                b.x, b.transpose(b.reshape(b.transpose(b.filters(CHANNELS, 9), (1, 0)), (1, 9, CHANNELS)), (0, 2, 1))
            )
        ),
    ),
    "add": (["map"], lambda b: b.rounded(b.add(b.x, b.filters(CHANNELS)))),
    "gate": (["map"], lambda b: b.rounded(b.multiply(b.x, b.map("sigmoid", b.x)))),
    "new zero point": (["map"], lambda b: b.rounded(b.x, 0.02, 50)),
    "max pool": (["pool"], lambda b: b.unscaled(b.pool("max", b.x, window(3, 2)))),
    "average pool": (["pool"], lambda b: b.rounded(b.pool("average", b.x, window(3, 2)), 0.01)),
    "mean": (["reduce", "reduce"], lambda b: b.rounded(b.reduce("mean", b.x, (1, 2)), 0.004)),
    "concatenation": (
        ["map", "map"],
        lambda b: b.rounded(b.concat([b.x, b.dequantize(b.input, b.number(0.01), constant(3, b.dtype))], 1)),
    ),
}


def graph_of(layer, dtype, real=np.float32):
    b = Layer(dtype, real)
    return b.finish([b.input], [layer(b)])


def float_tensors(compilation):
    return [
        node.output
        for node in compilation.graph.nodes
        if node.outputs and node.output.dtype.kind == "f" and node.output.count != 1
    ]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_stays_in_integers_and_rounds_as_exact_arithmetic_does(name, dtype):
    _, layer = LAYERS[name]
    compilation = compiled(graph_of(layer, dtype))
    x = noise((2, 13, 19, CHANNELS), dtype, seed=1)
    assert not float_tensors(compilation)
    (result,), (exact,) = run(compilation, x), interpret(graph_of(layer, dtype, np.float64), [x])
    assert len(np.unique(exact)) > 1
    errors = np.abs(result.astype(int) - exact)
    assert errors.max() <= 1
    assert errors.mean() < (0.1 if name == "average pool" else 0.01)  # only a tie can round the other way


@pytest.mark.parametrize("target", [AVX2, VNNI], ids=["avx2", "vnni"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_needs_no_step_beside_its_own_kernels(name, dtype, target):
    kernels, layer = LAYERS[name]
    # VNNI multiplies signed bytes. The unsigned weights here do not fit those once their zero points are taken off,
    # so a product takes the zero points' share from each row's sum.
    if target is VNNI and dtype == np.uint8 and kernels in (["pointwise"], ["matmul"]):
        kernels = ["reduce", *kernels]
    with no_machine_code():
        found = kernels_of(compiled(graph_of(layer, dtype), target, disabled=["winograd"]))
    assert [kernel for kernel in found if kernel in kernels or name != "mean"] == kernels


def test_a_residual_block_is_one_step_for_each_convolution():
    def block(b):
        def again(x):
            return b.dequantize(b.rounded(x), b.number(0.03), constant(7, b.dtype))

        first = b.add(again(b.conv(1, CHANNELS)), b.x)
        skipped = again(first)
        return b.rounded(b.add(again(b.conv(1, CHANNELS, x=skipped)), skipped))

    compilation = compiled(graph_of(block, np.int8))
    assert kernels_of(compilation) == ["pointwise", "pointwise"]
    assert not float_tensors(compilation)


@pytest.mark.parametrize("is_dequantized", [False, True])
def test_clamps_between_equal_scales_are_taken_on_the_bytes(is_dequantized):
    def layer(b):
        bound = b.filters(CHANNELS) if is_dequantized else b.number(np.linspace(-1, 9, CHANNELS))
        return b.unscaled(b.map("max", b.map("min", bound, b.x), -0.5))

    compilation, x = compiled(graph_of(layer, np.int8)), noise((1, 9, 9, CHANNELS), np.int8)
    (node,) = compilation.graph.nodes
    assert {term.dtype for term in node.primitive.formula.terms()} == {np.dtype(np.int8)}
    np.testing.assert_array_equal(run(compilation, x), interpret(graph_of(layer, np.int8), [x]))


def test_sums_that_could_overflow_int32_are_taken_in_floats():
    b, x = Builder(), tensor(1, 40_000, dtype=np.uint8)
    one, zero = constant(1, np.float32), constant(0, np.uint8)
    product = b.matmul(
        b.dequantize(x, one, zero), b.dequantize(constant(np.full((40_000, 1), 255, np.uint8)), one, zero)
    )
    (result,) = run(compiled(b.finish([x], [product])), np.full((1, 40_000), 255, np.uint8))
    assert result.item() == pytest.approx(40_000 * 255 * 255, rel=1e-3)


@pytest.mark.parametrize(
    ("dtype", "zero"), [(np.int8, 0), (np.int8, -128), (np.uint8, 0), (np.uint8, 201), (np.int16, -5)]
)
def test_quantising_rounds_half_to_even_and_saturates(dtype, zero):
    b, x = Builder(), tensor(WIDTH)
    graph = b.finish([x], [b.quantize(x, constant(1, np.float32), constant(zero, dtype))])
    values = np.concatenate([[1e10, -1e10, np.inf, -np.inf, 4e4, -4e4], np.arange(-300, 300, 0.5)]).astype(np.float32)
    expected = np.clip(np.rint(values) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_array_equal(run(compiled(graph), values)[0], expected)


def test_a_lookup_in_a_quantised_table_keeps_the_table_in_bytes():
    b, indices = Builder(), tensor(WIDTH, dtype=np.int64)
    table = b.dequantize(constant(noise((50, 8), np.uint8)), constant(0.1, np.float32), constant(9, np.uint8))
    graph = b.finish([indices], [b.gather(table, indices, 0)])
    compilation = compiled(graph)
    assert [node.inputs[0].dtype for node in compilation.graph.nodes if isinstance(node.primitive, p.Gather)] == [
        np.uint8
    ]
    np.testing.assert_array_equal(run(compilation, [3, 49]), interpret(graph, [[3, 49]]))


@pytest.mark.parametrize("name", ["mobilenet_v2_int8_qdq", "shufflenet_v2_12_int8"])
def test_published_models_agree_with_onnxruntime(shared, name):
    path, options = shared / "models" / f"{name}.onnx", onnxruntime.SessionOptions()
    if name.startswith("shufflenet"):  # without this its sums saturate on AVX2; with it, it cannot load the other
        options.add_session_config_entry("session.x64quantprecision", "1")
    ours, theirs = cliffless.InferenceSession(path), onnxruntime.InferenceSession(path, options)
    x = np.asarray(Image.open(shared / "models/chelsea.png").convert("RGB").resize((224, 224)))[None]
    if name.startswith("shufflenet"):
        x = ((x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32).transpose(0, 3, 1, 2)
    (result,), (expected,) = (session.run(None, {ours.get_inputs()[0].name: x}) for session in (ours, theirs))
    assert np.abs(result - expected).max() <= 0.06 * np.abs(expected).max()
    assert result.argmax() == expected.argmax()
