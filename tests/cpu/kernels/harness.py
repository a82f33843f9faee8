"""Runs one algorithm's steps on buffers of their own, each filled with NaN and flanked by guard pages."""

import ctypes
import itertools
import mmap
from dataclasses import replace

import numpy as np
import pytest

from cliffless.cpu.backend import build_image
from cliffless.cpu.kernels.catalogue import ALGORITHMS
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.targets import TARGETS, host_target
from cliffless.errors import InputError
from cliffless.graph import bfloats, sizes
from cliffless.graph.evaluate import evaluate
from cliffless.graph.formula import BFLOAT16
from cliffless.plan.steps import THREADS, Fault, Hint
from cliffless.plan.views import View
from cliffless.runtime.native import LoadedImage, address_of
from cliffless.runtime.systems import system
from tests.hosts.selection import note_dependence

KERNEL = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)


def on_host(target, bfloat16=False):
    """The target's lanes and tiles, in this machine's instructions."""
    host = host_target(bfloat16=bfloat16)
    features = host.features if target.vector_bytes == host.vector_bytes else ()  # they come in the host's width
    name = f"{target.name} on the host"
    return replace(target, name=name, triple=host.triple, cpu=host.cpu, features=features, system=host.system)


every_target = pytest.mark.parametrize("target", [on_host(target) for target in TARGETS.values()], ids=list(TARGETS))
# Where the host lacks the instructions, in that width or at all, plain arithmetic stands in for them.
every_bfloat16_target = pytest.mark.parametrize(
    "target", [on_host(TARGETS[name], bfloat16=True) for name in ("x86-64-v4", "aarch64-linux")], ids=["x86", "arm"]
)


def guarded(size, at_end):
    pages = -(-size // mmap.PAGESIZE)
    memory = system.private_memory((pages + 2) * mmap.PAGESIZE)
    array = np.frombuffer(memory, np.uint8)
    array[:] = 0xFF
    for page in (0, pages + 1):
        guard = ctypes.c_void_p(address_of(memory) + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = (pages + 1) * mmap.PAGESIZE - size if at_end else mmap.PAGESIZE
    return array[start : start + size]


def spaced(shape, dtype, gap):
    """A view whose pixels lie `gap` elements further apart than they need, as inside a concatenation."""
    if not gap or not shape:
        return View.new(shape, dtype)
    return View.new((*shape[:-1], shape[-1] + gap), dtype).sliced([0] * (len(shape) - 1) + [gap], shape)


class Compiled:
    """A node's steps from the named algorithm, or without a name the whole choice. Each call binds the sizes."""

    def __init__(self, node, name, target, gap=0, views=None):
        takes_bytes = any(value.dtype in (np.int8, np.uint8) for value in node.inputs)
        if target.name == host_target().name or takes_bytes:  # `on_host` passes the host's dot products on
            note_dependence()
        self.node = node
        self.inputs = views or [
            spaced(value.shape, value.dtype, gap) if value.constant is None else View.of_constant(value.constant)
            for value in node.inputs
        ]
        self.output = spaced(node.output.shape, node.output.dtype, gap)
        task = CpuTask.of(node.primitive, self.inputs, self.output, target=target)
        algorithm = None
        if name:
            (algorithm,) = [a for a in ALGORITHMS if a.name == name and isinstance(task.primitive, a.primitive)]
            assert algorithm.cost(task) is not None, f"{name} does not apply"
        task.emit(algorithm)
        self.steps = task.steps
        self.image = LoadedImage(build_image([step.code for step in self.steps], target))

    def _steps_taken(self, symbols):
        taken = [sizes.evaluate(step.taken, symbols) for step in self.steps]
        assert taken == [sizes.evaluate(step.taken, {**symbols, THREADS: 7}) for step in self.steps]
        return list(itertools.compress(self.steps, taken))

    def taken(self, symbols):
        """The kernels that run at these sizes."""
        return [step.kernel for step in self._steps_taken(symbols)]

    def run(self, arrays, symbols, threads, at_end):
        """With several threads, chunks are dealt out at random, as stealing might."""
        symbols, memory = {**symbols, THREADS: threads}, {}

        def value(dim):
            return sizes.evaluate(dim, symbols)

        def place(view):
            if view.buffer not in memory:
                memory[view.buffer] = guarded(value(view.buffer.size), at_end)
                if view.buffer.constant is not None:
                    view.buffer.write_constant(memory[view.buffer])
            return memory[view.buffer][value(view.offset) * view.dtype.itemsize :]

        def as_array(view):
            strides = [value(stride) * view.dtype.itemsize for stride in view.strides]
            return np.lib.stride_tricks.as_strided(place(view).view(view.dtype), list(map(value, view.shape)), strides)

        for view, array in zip(self.inputs, arrays):
            if view.buffer.constant is None:
                as_array(view)[...] = array
        random = np.random.default_rng(0)
        for step in self._steps_taken(symbols):
            report = np.ones(2, np.int64)

            def word(argument, report=report):
                if isinstance(argument, Fault | Hint):
                    return report.ctypes.data
                return place(argument).ctypes.data if isinstance(argument, View) else value(argument)

            registers = np.array(list(map(word, step.arguments)), np.int64)
            numbers = np.arange(len(registers), dtype=np.int32)
            kernel, previous = KERNEL(self.image.function_address(step.code.name)), [-2] * threads
            chunks = range(value(step.chunks) if value(step.output.count) else 0)
            for chunk in reversed(chunks) if threads > 3 else chunks:
                seat = random.integers(threads)
                kernel(registers.ctypes.data, numbers.ctypes.data, chunk, previous[seat], seat)
                previous[seat] = chunk
            if not report[0]:
                raise InputError(f"fault at {report[1]}")
        result = as_array(self.output).copy()
        as_array(self.output).view(f"u{result.itemsize}")[...] = 256**result.itemsize - 1
        assert (memory[self.output.buffer] == 0xFF).all(), "wrote between the output's pixels"
        return as_numbers(result)

    def check(self, symbols=None, tolerance=0.0, arrays=None, reference=None):
        """Compares with NumPy. The default data are small integers, so that sums are exact in any order."""
        symbols, random = symbols or {}, np.random.default_rng(1)

        def value(dim):
            return sizes.evaluate(dim, symbols)

        arrays = arrays or [
            integers(random, list(map(value, x.shape)), x.dtype) if x.constant is None else x.constant
            for x in self.node.inputs
        ]
        output = self.node.output
        if reference:
            expected = reference(arrays, value)
        else:
            expected = evaluate(self.node.primitive, arrays, tuple(map(value, output.shape)), output.dtype, value)
        expected = as_numbers(expected)
        result = self.run(arrays, symbols, 1, at_end=True)
        if tolerance:
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * scale, err_msg=str(symbols))
        else:
            np.testing.assert_array_equal(result, expected, err_msg=str(symbols))
        for threads in (2, 5):
            np.testing.assert_array_equal(self.run(arrays, symbols, threads, at_end=False), result)


def as_numbers(array):
    return bfloats.widened(array) if array.dtype == BFLOAT16 else array


def integers(random, shape, dtype=np.float32):
    if dtype == BFLOAT16:
        return bfloats.narrowed(integers(random, shape))
    return random.integers(0 if np.dtype(dtype).kind in "ub" else -4, 5, shape).astype(dtype)
