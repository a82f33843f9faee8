"""Compiles a graph for the GPU at hand, and checks it against the NumPy oracle."""

import numpy as np

from cliffless.compiler.pipeline import compile_model
from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import host_target
from cliffless.cuda.backend import CudaBackend
from cliffless.cuda.targets import ARCHITECTURES, Arithmetic
from cliffless.graph import sizes
from cliffless.graph.model import Model, Port
from cliffless.runtime.cuda.executor import GpuExecutor
from cliffless.runtime.cuda.gpu import open_gpu
from cliffless.runtime.cuda.layout import cubin_names
from tests.cpu.kernels.harness import integers
from tests.formats.onnx.support import assert_close
from tests.interpreter import interpret

CUDA = "CUDAExecutionProvider"
EXACT_CUDA = [(CUDA, {"use_tf32": 0})]


def backend(arithmetic=Arithmetic.TF32, architecture=None):
    architecture = architecture or ARCHITECTURES[f"sm_{open_gpu(0).capability}"]
    return CudaBackend(CpuBackend(host_target()), architecture, arithmetic)


def model_of(graph):
    def ports(values, prefix):
        return tuple(Port(f"{prefix}{index}", "", None) for index in range(len(values)))

    return Model(graph, ports(graph.inputs, "x"), ports(graph.outputs, "y"))


def steps_off_the_gpu(program):
    cubins = cubin_names(program.image)
    return [step["kernel"] for step in program.steps if step["symbol"] not in cubins]


class OnGpu:
    def __init__(self, builder, inputs, *outputs, arithmetic=Arithmetic.TF32, architecture=None, falls_back=False):
        self.graph = builder.finish(inputs, outputs)
        self.compilation = compile_model(model_of(self.graph), backend(arithmetic, architecture))
        assert bool(steps_off_the_gpu(self.compilation.program)) == falls_back
        self.executor = GpuExecutor(self.compilation.program, 0)

    def shapes(self, symbols=None):
        return [[sizes.evaluate(dim, symbols or {}) for dim in value.shape] for value in self.graph.inputs]

    def taken(self, symbols=None):
        """The kernels that run at these sizes."""
        steps = self.compilation.program.steps
        return [steps[number]["kernel"] for number in self.compilation.steps_taken(self.shapes(symbols))]

    def run(self, *arrays):
        return self.executor.run([np.asarray(array, order="C") for array in arrays], [])

    def check(self, symbols=None, tolerance=0.0, arrays=None):
        """The default data are small integers, so that sums are exact in any order and any arithmetic."""
        random = np.random.default_rng(1)
        inputs = zip(self.shapes(symbols), self.graph.inputs)
        arrays = arrays or [integers(random, shape, value.dtype) for shape, value in inputs]
        results = self.run(*arrays)
        assert_close(results, interpret(self.graph, arrays), tolerance)
        return results
