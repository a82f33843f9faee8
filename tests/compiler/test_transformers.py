"""Whole transformers, from their files: which steps they get, and that they agree with ONNX Runtime."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import cliffless
from cliffless.compiler.pipeline import compile_model
from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import host_target
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request
from tests.building import kernels_of, run
from tests.formats.onnx.support import assemble, assert_close, declare, floats, parse, peer_session, read, whole

WIDTH, HEADS, LAYERS = 48, 3, 2


class Export:
    """Collects nodes: `export("Add", x, 1.0)` gives the result's name. Anything but a name is a constant."""

    def __init__(self):
        self.nodes, self.constants = [], {}

    def __call__(self, operator, *inputs, **attributes):
        domain, _, name = operator.rpartition(".")
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        self.nodes.append(helper.make_node(name, names, [f"v{len(self.nodes)}"], domain=domain, **attributes))
        return self.nodes[-1].output[0]

    def constant(self, given):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.float32(given) if isinstance(given, float) else given
        return name

    def weights(self, *shape):
        return floats(*shape, seed=len(self.constants)) / np.float32(shape[0] ** 0.5)

    def linear(self, x, inputs=WIDTH, outputs=WIDTH):
        return self("Add", self.weights(outputs), self("MatMul", x, self.weights(inputs, outputs)))

    def mean(self, x):
        return self("ReduceMean", x, [-1])

    def layer_norm(self, x):
        deviation = self("Sub", x, self.mean(x))
        unit = self("Div", deviation, self("Sqrt", self("Add", self.mean(self("Pow", deviation, 2.0)), 1e-12)))
        return self("Add", self("Mul", unit, 1 + self.weights(WIDTH)), self.weights(WIDTH))

    def gelu(self, x):
        return self("Mul", self("Mul", x, self("Add", self("Erf", self("Div", x, 2**0.5)), 1.0)), 0.5)


def as_pytorch_writes_it(export, x):
    shape = export("Concat", export("Shape", x, end=2), [HEADS, -1], axis=0)
    orders = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)
    query, key, value = (
        export("Transpose", export("Reshape", export.linear(x), shape), perm=order) for order in orders
    )
    mask = export("Cast", export("Unsqueeze", "mask", [1, 2]), to=1)
    scores = export(
        "Add", export("Div", export("MatMul", query, key), 4.0), export("Mul", export("Sub", 1.0, mask), -3e38)
    )
    mixed = export("Transpose", export("MatMul", export("Softmax", scores), value), perm=(0, 2, 1, 3))
    return export("Reshape", mixed, [0, 0, WIDTH])


def causal_operator(export, x):
    return export(
        "Attention", *(export.linear(x) for _ in range(3)), q_num_heads=HEADS, kv_num_heads=HEADS, is_causal=1
    )


def microsoft_operator(export, x):
    projection = export.weights(WIDTH, 3 * WIDTH), export.weights(3 * WIDTH)
    return export("com.microsoft.Attention", x, *projection, "mask", num_heads=HEADS)


def microsoft_multi_head_operator(export, x):
    factors = [export.linear(x) for _ in range(3)]
    return export("com.microsoft.MultiHeadAttention", *factors, "", "mask", num_heads=HEADS)


def tokens(batch, length, dtype=np.int32):
    """The last row is padded."""
    mask = np.ones((batch, length), dtype)
    mask[-1, length // 2 + 1 :] = 0
    return {"ids": whole(0, 100, batch, length), "mask": mask}


def encoder(attend):
    export = Export()
    x = export.layer_norm(export("Gather", export.weights(100, WIDTH), "ids"))
    for _ in range(LAYERS):
        x = export.layer_norm(export("Add", export.linear(attend(export, x)), x))
        hidden = export.gelu(export.linear(x, outputs=4 * WIDTH))
        x = export.layer_norm(export("Add", export.linear(hidden, inputs=4 * WIDTH), x))
    inputs = [declare(name, array, ["batch", "length"]) for name, array in tokens(1, 1).items()]
    return assemble(export.nodes, inputs, [x], export.constants, opset=23)


def assert_on_the_fast_path(compilation, layers, most_maps):
    """Maps are left only for masks, embeddings and a first residual that may broadcast."""
    counts = Counter(kernels_of(compilation))
    assert (counts["attention"], counts["normalize"]) == (layers, 2 * layers + 1)
    assert set(counts) <= {"attention", "normalize", "matmul", "gather", "map", "iota", "sizes"}
    assert counts["map"] <= most_maps
    assert not any(step["slow"] or "copy" in step["reason"] for step in compilation.program.steps)
    formulas = [node.primitive.epilogue for node in compilation.graph.nodes if hasattr(node.primitive, "epilogue")]
    assert sum(formula.operation == "gelu" for formula in formulas) == layers


@pytest.mark.parametrize(
    "attend", [as_pytorch_writes_it, causal_operator, microsoft_operator, microsoft_multi_head_operator]
)
def test_an_encoder_is_products_attention_and_norms_at_any_length(attend):
    model = encoder(attend)
    compilation, peer = compile_model(read(model), CpuBackend(host_target())), peer_session(model)
    assert_on_the_fast_path(compilation, LAYERS, most_maps=2)
    for shape in [(1, 1), (1, 9), (3, 17), (2, 130)]:
        feeds = tokens(*shape)
        assert_close(run(compilation, *feeds.values()), peer.run(None, feeds), 1e-5)


def fetch_minilm(file):
    hub = pytest.importorskip("huggingface_hub", reason="needs huggingface_hub to fetch MiniLM")
    try:
        return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", file)
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        pytest.skip(f"cannot fetch Xenova/all-MiniLM-L6-v2: {error}")


@pytest.fixture(scope="module")
def minilm():
    return fetch_minilm("onnx/model.onnx")


def test_minilm_is_on_the_fast_path(minilm):
    path = Path(minilm)
    compilation = compile_model(read_model(path.read_bytes(), Request(path)), CpuBackend(host_target()))
    assert_on_the_fast_path(compilation, layers=6, most_maps=4)


def test_minilm_agrees_with_onnx_runtime_at_any_length(minilm):
    ours, theirs = cliffless.InferenceSession(minilm), peer_session(minilm)
    for batch, length in [(1, 1), (1, 9), (3, 37), (1, 128), (1, 512)]:
        feeds = {
            "input_ids": whole(1000, 30000, batch, length),
            "attention_mask": tokens(batch, length, np.int64)["mask"],
            "token_type_ids": whole(0, 2, batch, length),
        }
        assert_close(ours.run(None, feeds), theirs.run(None, feeds), 1e-5)


def test_quantised_minilm_is_as_close_to_the_float_model_as_onnx_runtime_gets(minilm):
    # Dynamic quantisation amplifies rounding, so two right engines differ by as much as quantising costs.
    file = fetch_minilm("onnx/model_quantized.onnx")
    feeds = {"input_ids": whole(1000, 30000, 2, 37), "attention_mask": np.ones((2, 37), np.int64)}
    feeds["token_type_ids"] = whole(0, 2, 2, 37)
    sessions = peer_session(minilm), peer_session(file), cliffless.InferenceSession(file)
    exact, theirs, ours = (session.run(None, feeds)[0] for session in sessions)
    assert np.linalg.norm(ours - exact) <= 1.1 * np.linalg.norm(theirs - exact)
    assert np.linalg.norm(ours - theirs) <= np.linalg.norm(theirs - exact)


DECODERS = {
    "GroupQueryAttention": """y, keys, values = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, local_window_size = 50, smooth_softmax = 1> (q, k, k, "", "", last, total)""",
    "MultiHeadAttention": "y = com.microsoft.MultiHeadAttention <num_heads = 4, unidirectional = 1> (q, q, q)",
    "Attention": "y = Attention <q_num_heads = 4, kv_num_heads = 2, is_causal = 1> (q, k, k, mask)",
}


@pytest.mark.parametrize("operator", DECODERS)
def test_no_operator_stores_a_mask_or_scores_of_queries_by_keys(operator):
    length = 4999
    inputs = f"float[1, {length}, 64] q, float[1, {length}, 32] k, bool[1, 1, 1, {length}] mask, int32[1] last"
    model = parse(f"({inputs}) => (y) <int32 total = {{{length}}}> {{ {DECODERS[operator]} }}", opset=23)
    compilation = compile_model(read(model), CpuBackend(host_target()))
    assert kernels_of(compilation).count("attention") == 1
    arena_bytes = compilation.arena_bytes([x.shape for x in compilation.graph.inputs], 1)
    assert arena_bytes + len(compilation.program.weights) < length**2 / 4
