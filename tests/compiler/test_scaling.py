"""Cost grows in proportion to a model's nodes and to its inputs, counted without a clock."""

import sys

import numpy as np
import pytest

from cliffless.compiler.pipeline import compile_model
from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import host_target
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.model import Model, Port
from cliffless.graph.recorder import constant
from cliffless.runtime.executor import Executor, Trace
from tests.building import BATCH, HEIGHT, WIDTH, compiled, run, tensor, weights, window
from tests.interpreter import interpret


def layer(b, x, seed):
    return b.map("max", b.matmul(x, weights(16, 16, seed=seed)), 0)


def residuals(b, x, count):
    for seed in range(count):
        x = b.add(x, layer(b, x, seed))
    return x


def attention_layers(b, x, count):
    for seed in range(count // 3):
        query, key, value = (layer(b, x, 3 * seed + part) for part in range(3))
        mixed = b.matmul(b.softmax(b.matmul(query, b.transpose(key, (0, 2, 1))), -1), value)
        x = b.normalize(b.add(x, mixed), 1e-5)
    return x


def long_skips(b, x, count):
    kept = [x := layer(b, x, seed) for seed in range(count)]
    for earlier in reversed(kept):
        x = b.add(b.softmax(x, -1), earlier)
    return x


def branches(b, x, count):
    return b.concat([layer(b, x, seed) for seed in range(count)], 1)


def arithmetic(b, x, count):
    for seed in range(4 * count):
        x = b.map("tanh", b.add(x, weights(16, seed=seed)))
    return x


def empty_step(task):
    """Writing a kernel costs the same in any graph, and so much that it would hide whatever grows faster."""
    kernel = task.kernel()
    for view in (*task.inputs, *task.operands, task.output):
        kernel.pointer(view)
    task.add(kernel, 1, "")


def lines_run_to_compile(build, count):
    lines = 0

    def trace(*_):
        nonlocal lines
        lines += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        b, x = Builder(), tensor(BATCH, WIDTH, 16)
        model = Model(b.finish([x], [build(b, x, count)]), (Port("x", "", None),), (Port("y", "", None),))
        compile_model(model, CpuBackend(host_target()), choose=empty_step)
    finally:
        sys.settrace(previous)
    return lines


@pytest.mark.parametrize("build", [residuals, attention_layers, long_skips, branches, arithmetic])
def test_ten_times_the_nodes_takes_at_most_twelve_times_the_work_to_compile(build):
    lines_run_to_compile(build, 3)  # fills the caches
    assert lines_run_to_compile(build, 150) <= 12 * lines_run_to_compile(build, 15)


def test_ten_times_the_pixels_or_the_batch_takes_at_most_twelve_times_the_arithmetic_and_memory():
    b, x = Builder(), tensor(BATCH, HEIGHT, WIDTH, 3)
    y = b.convolve(b.convolve(x, weights(3, 3, 3, 32), window(3, 2)), weights(3, 3, 32, 32), window(3))
    y = b.convolve(b.convolve(y, weights(3, 3, 1, 32), window(3), 32), weights(1, 1, 32, 16), window(1))
    compilation = compiled(b.finish([x], [b.softmax(b.pool("max", y, window(3, 2)), -1)]))

    def cost(*shape):
        trace = Trace([], [])
        Executor(compilation.program, 1).run([np.zeros((*shape, 3), np.float32)], [], None, trace)
        flops = sum(trace.registers[step["flops"]] for step in compilation.program.steps)
        return np.array([flops, compilation.arena_bytes([(*shape, 3)], 1), len(trace.spans)])

    small = cost(1, 96, 96)
    for shape in [(10, 96, 96), (1, 960, 96), (1, 96, 960), (1, 304, 304)]:
        assert (cost(*shape) <= small * (12, 12, 1)).all()


def sparse(shape, dtype):
    """Pages that are never written take no memory."""
    try:
        return np.zeros(shape, dtype)
    except MemoryError:
        pytest.skip("needs several GiB of address space")


def test_elements_past_the_two_billionth_are_found_by_every_kind_of_kernel():
    step, side = 2**12 + 1, sizes.symbol("side", 2**14)

    def graph(stride):
        b, x = Builder(), tensor(1, side, WIDTH, 16)
        rows = b.slice(x, 1, 0, 5, stride)
        corners = b.slice(rows, 2, 0, 3, stride)
        outputs = [
            b.convolve(x, weights(1, 1, 16, 8), window(1, stride)),
            b.convolve(x, weights(1, 1, 1, 16), window(1, stride), 16),
            b.pool("max", x, window(1, stride)),
            b.slice(b.gather(x, constant([-1, 0]), 1), 2, 0, 3, stride),
            b.matmul(corners, weights(16, 8)),
            b.reduce("sum", corners, [1]),
            b.transpose(b.add(corners, 1), (0, 3, 2, 1)),
        ]
        return b.finish([x], outputs)

    small = np.random.default_rng(0).integers(-4, 5, (1, 5, 3, 16)).astype(np.float32)
    large = sparse((1, 4 * step + 1, 2 * step + 1, 16), np.float32)
    large[:, ::step, ::step] = small
    assert large.size > 2**31
    for result, expected in zip(run(compiled(graph(step)), large), interpret(graph(1), [small]), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_a_reduction_counts_past_two_billion():
    b, x = Builder(), tensor(HEIGHT, 4096, dtype=np.uint8)
    large = sparse((2**19 + 3, 4096), np.uint8)
    large[-2, 77] = 9
    (found,) = run(compiled(b.finish([x], [b.reduce("argmax", b.reduce("max", x, [1]), [0])])), large)
    assert found.item() == 2**19 + 1
