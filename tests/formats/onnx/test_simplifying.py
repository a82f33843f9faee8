import numpy as np
import onnx
import pytest

from cliffless.formats.onnx.writer import DataFile, serialise
from cliffless.formats.request import Request
from tests.session.support import assert_close, model, noise, reference

WEIGHTS = {
    "w": noise(4, 4, 1, 1),
    "flat": noise(16),
    "shape": np.int64([4, -1, 1, 1]),
    "row": noise(4, seed=1),
    "variance": noise(4, seed=2) ** 2,
    "channels": noise(4, 1, 1, seed=3),
    "deep": noise(1, 4, 1, 1, 1),
}
NORMALISE = "BatchNormalization<epsilon=0.5>(a, row, variance, row, variance)"
BRANCH = "g () => (float[1, 4, 4, 4] t) { t = Neg(a) }"


def simplified(source, feed):
    written, _ = serialise(source, Request(), DataFile("", 0, is_wanted=False), simplified=True)
    onnx.checker.check_model(written)
    assert_close(reference(written, feed), reference(source, feed), 1e-5)
    return onnx.load_from_string(written).graph


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"a = Conv(x, w, row) y = {NORMALISE}", "Conv"),
        ("a = Conv(x, w) b = Add(channels, a) two = Constant<value=float{2}>() y = Mul(b, two)", "Conv"),
        ("u = Reshape(flat, shape) v = Transpose<perm=[1,0,2,3]>(u) t = Identity(v) y = Conv(x, t)", "Conv"),
        (f"a = Conv(x, w) b = {NORMALISE} y = Conv(b, w)", "Conv Conv"),  # the second keeps the shared weights
        ("a = Conv(x, w) y = Add(a, row)", "Conv Add"),  # along the width
        ("a = Conv(x, w) b = Mul(a, deep) y = Flatten(b)", "Conv Mul Flatten"),
        ("a = Conv(x, w) b = Mul(a, channels) y = Add(b, a)", "Conv Mul Add"),
        (
            f"a = Conv(x, w) b = Mul(a, channels) c = Constant<value=bool{{1}}>() "
            f"d = If<then_branch={BRANCH}, else_branch={BRANCH}>(c) y = Add(b, d)",
            "Conv Mul If Add",
        ),
    ],
)
def test_constants_and_scales_are_folded_only_where_the_results_stay(body, left):
    shape = "?, ?" if "Flatten" in body else "?, ?, ?, ?"
    source = model(f"(float[1, 4, 4, 4] x) => (float[{shape}] y) {{ {body} }}", **WEIGHTS)
    assert [node.op_type for node in simplified(source, {"x": noise(1, 4, 4, 4)}).node] == left.split()


def test_a_default_that_can_be_fed_is_not_folded():
    text = "(float[1,4,2,2] x, float[4,1,1] channels) => (float[1,4,2,2] y) { a = Conv(x, w) y = Mul(a, channels) }"
    graph = simplified(model(text, **WEIGHTS), {"x": noise(1, 4, 2, 2), "channels": noise(4, 1, 1)})
    assert [tensor.name for tensor in graph.initializer] == ["w", "channels"]


def test_a_published_model_of_an_old_ir_version_is_simplified(shared):
    graph = simplified((shared / "models/mnist.onnx").read_bytes(), {"Input3": noise(1, 1, 28, 28)})
    assert [node.op_type for node in graph.node] == ["Conv", "Relu", "MaxPool"] * 2 + ["Reshape", "MatMul", "Add"]
