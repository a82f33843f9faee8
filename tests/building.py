"""Shorthand for tests that build graphs and run them through the whole compiler."""

import numpy as np

from cliffless.compiler.pipeline import compile_model
from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.passes.epilogues import fuse_epilogues
from cliffless.cpu.targets import host_target
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.model import Model, Port, Value
from cliffless.graph.recorder import constant
from cliffless.passes.fusion import fuse_maps
from cliffless.runtime.executor import Executor

BATCH, HEIGHT, WIDTH = sizes.symbol("batch", 1), sizes.symbol("height", 20), sizes.symbol("width", 20)


def tensor(*shape, dtype=np.float32):
    return Value(np.dtype(dtype), shape)


def weights(*shape, seed=0, dtype=np.float32):
    """Small integers, so that sums are exact in any order."""
    return constant(np.random.default_rng(seed).integers(-3, 4, shape), dtype)


def window(size, stride=1, dilation=1, before=None, after=None):
    """Numbers stand for both of two axes. The padding defaults to what keeps the image's size."""
    size = (size, size) if isinstance(size, int) else size

    def each(value):
        return value if isinstance(value, tuple) else (value,) * len(size)

    before = tuple(n // 2 * d for n, d in zip(size, each(dilation))) if before is None else each(before)
    return p.Window(size, each(stride), each(dilation), before, before if after is None else each(after))


def fused_node(builder, output):
    """The node that computes `output` once its maps are fused."""
    graph = fuse_epilogues(fuse_maps(builder.finish([], [output])))
    return graph.producers()[graph.outputs[0]]


def compiled(graph, target=None, disabled=()):
    def ports(values, prefix):
        return tuple(Port(f"{prefix}{index}", "", None) for index in range(len(values)))

    model = Model(graph, ports(graph.inputs, "x"), ports(graph.outputs, "y"))
    return compile_model(model, CpuBackend(target or host_target(), frozenset(disabled)))


def kernels_of(compilation, *shapes):
    """The algorithm of each step that runs at the inputs' shapes, which default to the nominal ones."""
    steps = compilation.program.steps
    return [steps[number]["kernel"].split("_")[0] for number in compilation.steps_taken(shapes)]


def run(compilation, *arrays, threads=0):
    return Executor(compilation.program, threads).run([np.asarray(array, order="C") for array in arrays], [])
