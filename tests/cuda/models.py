"""Small models, and sessions of them on the GPU."""

from onnx.helper import make_node

import cliffless
from tests.cuda.harness import CUDA
from tests.formats.onnx.support import assemble, declare, floats, parse

AFFINE = parse("""(float[n, 4] x) => (float[n, 4] y, float[n, 4] z) <float two = {2}, float one = {1}> {
    y = Mul(x, two)
    z = Add(x, one)
}""").SerializeToString()


def small_network(dtype="float32"):
    """Two convolutions, a mean and a product, on an image of any size."""
    nodes = [
        make_node("Conv", ["x", "first"], ["a"], "first", pads=[1] * 4),
        make_node("Relu", ["a"], ["b"]),
        make_node("Conv", ["b", "second"], ["c"], "second", strides=[2, 2]),
        make_node("ReduceMean", ["c", "axes"], ["d"], keepdims=0),
        make_node("MatMul", ["d", "third"], ["y"], "third"),
    ]
    shapes = {"first": (16, 3, 3, 3), "second": (24, 16, 1, 1), "third": (24, 5)}
    constants = {name: (floats(*shape) / 4).astype(dtype) for name, shape in shapes.items()} | {"axes": [2, 3]}
    return assemble(nodes, [declare("x", floats(1).astype(dtype), ["n", 3, "h", "w"])], ["y"], constants)


def options(**fields):
    made = cliffless.SessionOptions()
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def on_gpu(model, provider=None, **fields):
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    session = cliffless.InferenceSession(source, options(**fields), [(CUDA, provider or {})])
    assert session.get_providers()[0] == CUDA
    return session


def program_of(session):
    return session._InferenceSession__runner.executor.program
