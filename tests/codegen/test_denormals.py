"""A call flushes denormals, so every function must take one either for zero or for what it is."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper

from cliffless.compiler.pipeline import compile_model
from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import BASELINE, host_target
from cliffless.graph.builder import Builder
from cliffless.graph.evaluate import evaluate_formula
from cliffless.graph.formula import OPERATIONS, apply, operand
from cliffless.graph.model import Model, Port, Value
from cliffless.runtime.executor import Executor
from tests.formats.onnx.support import assemble, declare, read, run

ORDINARY = [0, 0.5, 1, 2, 3, 1e-30, 1e30, np.inf]


def denormals(dtype):
    limits = np.finfo(dtype)
    sizes = [limits.smallest_subnormal, *(limits.smallest_normal * dtype(share) for share in (1e-4, 0.07, 0.3, 0.999))]
    return np.array([*sizes, *np.negative(sizes)], dtype)


def flushed(x):
    if x.dtype.kind != "f":
        return x
    return np.where(np.abs(x) < np.finfo(x.dtype).smallest_normal, np.copysign(0, x), x).astype(x.dtype)


def assert_zero_or_exact(name, result, exact, arguments):
    """Each argument may count as zero or as itself, and so may a result that is denormal."""
    is_right = np.zeros(result.shape, bool)
    for taken in itertools.product(*[(argument, flushed(argument)) for argument in arguments]):
        with np.errstate(all="ignore"):
            expected = exact(*taken)
            for allowed in expected, flushed(expected):
                is_right |= np.isclose(result.astype(float), allowed.astype(float), 1e-5, 0, equal_nan=True)
    assert is_right.all(), (name, [argument[~is_right] for argument in arguments], result[~is_right])


@pytest.mark.parametrize("target", [host_target(), *([] if host_target().is_arm else [BASELINE])], ids=lambda t: t.name)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_operation_takes_a_denormal_for_zero_or_exactly(dtype, target):
    tiny = denormals(dtype)
    anything = np.array([*tiny, *ORDINARY, *np.negative(ORDINARY)], dtype)
    pairs = np.array([*itertools.product(tiny, anything), *itertools.product(anything, tiny)], dtype)
    arrays = [np.tile(tiny, 5), *np.ascontiguousarray(pairs.T)]
    inputs = [Value(array.dtype, array.shape) for array in arrays]
    operands = {1: slice(0, 1), 2: slice(1, 3)}  # by arity
    names = {name: arity for name, (arity, kinds) in OPERATIONS.items() if "f" in kinds and arity in operands}
    b = Builder()
    graph = b.finish(inputs, [b.map(name, *inputs[operands[arity]]) for name, arity in names.items()])
    ports = [tuple(Port(name, "", None) for name in side) for side in ("xyz", names)]
    program = compile_model(Model(graph, *ports, {}), CpuBackend(target)).program
    for (name, arity), result in zip(names.items(), Executor(program, 1).run(arrays, [])):
        formula = apply(name, *(operand(index, np.dtype(dtype)) for index in range(arity)))
        exact = lambda *arguments, formula=formula: evaluate_formula(formula, arguments)  # noqa: E731
        assert_zero_or_exact(name, result, exact, arrays[operands[arity]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_operators_built_from_several_operations_do_too(dtype):
    names = "Reciprocal Softplus Softsign Elu Selu Celu HardSwish HardSigmoid IsNaN IsInf Relu LeakyRelu Shrink"
    types = "BOOL INT32 INT64 UINT8 FLOAT16 BFLOAT16 FLOAT DOUBLE FLOAT8E4M3FN FLOAT8E5M2"
    nodes = [helper.make_node(name, ["x"], [name]) for name in names.split()]
    nodes += [helper.make_node("Cast", ["x"], [name], to=getattr(TensorProto, name)) for name in types.split()]
    nodes += [helper.make_node(name, ["x", "y"], [name]) for name in ("Mod", "Pow")]
    nodes += [helper.make_node("ReduceLogSum", ["x", "axes"], ["ReduceLogSum"])]
    outputs = [node.output[0] for node in nodes]
    x = denormals(dtype)[:, None]
    constants = {"y": np.array(-0.75, dtype), "axes": [1]}
    results = run(assemble(nodes, [declare("x", x, x.shape)], outputs, constants), {"x": x})
    for node, result in zip(nodes, results):

        def exact(x, node=node):
            """Constants are folded by NumPy, which keeps denormals."""
            return read(assemble([node], [], node.output, {"x": x, **constants})).graph.outputs[0].constant

        assert_zero_or_exact(node.output[0], result, exact, [x])
