"""Which products multiply in bfloat16, and which tensors are stored in it. Nothing here is compiled."""

import numpy as np
import pytest

from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import AVX512
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request
from cliffless.graph import primitives as p
from cliffless.graph.formula import BFLOAT16
from cliffless.passes.constants import compute_constants
from cliffless.passes.rewriting import everywhere
from cliffless.passes.storage import head_of
from tests.session.support import model, noise

POINTWISE = {name: noise(16, 16, 1, 1, seed=seed) for seed, name in enumerate("uvw")}
MATRICES = {name: noise(16, 16, seed=seed) for seed, name in enumerate("uvw")}
IMAGE, ROWS = "float[1,16,12,12] x", "float[N,16] x"


def nodes_of(graph):
    for node in graph.nodes:
        match node.primitive:
            case p.Chain(members):
                yield from members
            case p.If(if_true, if_false):
                yield from (*nodes_of(if_true), *nodes_of(if_false))
            case _:
                yield node


def passed(inputs, body, bfloat16=True, **weights):
    graph = read_model(model(f"({inputs}) => (y) {{ {body} }}", **weights), Request()).graph
    for transform in CpuBackend(AVX512, bfloat16=bfloat16).passes():
        graph = graph if transform is compute_constants else everywhere(transform, graph)
    return list(nodes_of(graph))


def layers(inputs, body, **weights):
    """For each product, a letter for the types of its image, its weights and its result: b for bfloat16, else f."""
    nodes = passed(inputs, body, **weights)
    assert len(nodes) == len(passed(inputs, body, bfloat16=False, **weights)), "a conversion is a node of its own"
    products = [node for node in nodes if isinstance(head_of(node), p.Convolution | p.MatMul)]
    return ["".join("fb"[x.dtype == BFLOAT16] for x in (*node.inputs[:2], node.output)) for node in products]


@pytest.mark.parametrize(
    "between",
    [
        "b = Relu(a)",
        "b = MaxPool <kernel_shape = [3,3], pads = [1,1,1,1]> (a) ",
        "b = Resize(a, , scales)",
        "b = Transpose <perm = [0,1,3,2]> (a)",
        "r = Relu(a) b = Concat <axis = 2> (a, r)",
    ],
)
def test_the_tensor_that_a_layer_reads_is_stored_and_inputs_and_outputs_are_not(between):
    found = layers(IMAGE, f"a = Conv(x, u) {between} y = Conv(b, v)", scales=np.float32([1, 1, 2, 2]), **POINTWISE)
    assert [found[0][:2], found[1][:2]] == ["fb", "bb"]


def test_a_convolutional_residual_stream_is_stored():
    body = "a = Conv(x, u) b = Conv(a, v) c = Add(a, b) y = Conv(c, w)"
    assert layers(IMAGE, body, **POINTWISE) == ["fbb", "bbb", "bbf"]


def test_a_transformers_residual_stream_is_not():
    body = "a = MatMul(x, u) b = MatMul(a, v) c = Add(a, b) n = LayerNormalization(c, g) y = MatMul(n, w)"
    assert layers(ROWS, body, g=noise(16), **MATRICES) == ["fbf", "fbf", "bbf"]


@pytest.mark.parametrize(
    "ending",
    [
        "y = Add(a, b)",
        "s = Softmax(a) y = Mul(s, b)",
        "i = ArgMax <axis = 1> (a) f = Cast <to = 1> (i) m = Mul(b, f) y = Conv(m, w)",
    ],
)
def test_a_tensor_that_reaches_an_output_or_an_index_directly_is_not_stored(ending):
    assert layers(IMAGE, f"a = Conv(x, u) b = Conv(a, v) {ending}", **POINTWISE)[0] == "fbf"


def test_a_border_that_bfloat16_cannot_hold_keeps_its_tensor_in_float32():
    body, widths = "a = Conv(x, u) b = Pad(a, widths, fill) y = Conv(b, v)", np.array([0, 0, 1, 1] * 2)
    for fill, expected in (1.5, "fbb"), (1.001, "fbf"):
        assert layers(IMAGE, body, widths=widths, fill=np.float32(fill), **POINTWISE)[0] == expected


@pytest.mark.parametrize(("side", "expected"), [(12, ["fbf", "ffb", "bbf"]), (128, ["fbb", "bfb", "bbf"])])
def test_a_depthwise_filter_keeps_its_weights_and_reads_bfloat16_only_from_a_large_image(side, expected):
    body = "a = Conv(x, u) b = Conv <group = 16> (a, d) y = Conv(b, v)"
    assert layers(f"float[1,16,{side},{side}] x", body, d=noise(16, 1, 3, 3), **POINTWISE) == expected


EXACT = {
    "an index": (ROWS, "a = MatMul(x, u) t = Transpose(a) y = Cast <to = 7> (t)", MATRICES),
    "a quantised layer": (ROWS, "a = MatMul(x, u) y = QuantizeLinear(a, s)", {"s": np.float32(1), **MATRICES}),
    "a transform of boxes": ("float[N,4] x", "y = MatMul(x, m)", {"m": noise(4, 16)}),
    "a distribution's mean": (IMAGE, "y = Conv(x, m)", {"m": noise(1, 16, 1, 1)}),
    "a filter bank": ("float[1,1,N] x", "y = Conv <strides = [64]> (x, m)", {"m": noise(130, 1, 128)}),
    "a Fourier transform": ("float[N,64,1] x", "y = DFT(x)", {}),
    "fed weights": (f"{ROWS}, float[16,16] m", "y = MatMul(x, m)", {}),
}


@pytest.mark.parametrize(("inputs", "body", "weights"), EXACT.values(), ids=EXACT)
def test_a_product_that_is_not_a_learned_layer_stays_float32(inputs, body, weights):
    assert layers(inputs, body, **weights) == ["fff"]


def test_layers_within_a_branch_are_rounded_and_what_crosses_its_edge_is_not():
    body = """a = MatMul(x, u) y = If(c) <
        then_branch = t () => (float[N,16] e) { b = MatMul(a, v) r = Relu(b) e = MatMul(r, w) },
        else_branch = f () => (float[N,16] e) { e = Neg(a) }>"""
    assert layers(f"{ROWS}, bool c", body, **MATRICES) == ["fbf", "fbb", "bbf"]
