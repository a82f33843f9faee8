"""The cause of each cliff, pinned without a clock."""

import gc
import sys
from pathlib import Path

import numpy as np
import pytest

from cliffless import InferenceSession
from cliffless.cpu.targets import find_target
from cliffless.session import compiling
from cliffless.session.options import Settings
from cliffless.session.source import Source
from tests.session import support
from tests.session.support import executor_of, model, network, noise, options, program_of, run_python


def compile_source(source, target="host", **fields):
    source, settings = Source.of(source), Settings.of(options(**fields))
    return compiling.compile_with_progress(compiling.read(source, settings), settings, source, find_target(target))


def python_calls(session, x):
    """Every function, in Python or in C, that Python enters during one call."""
    calls = []
    gc.collect()  # or a collection in the call would run the callbacks of an earlier compile
    sys.setprofile(lambda frame, event, function: calls.append((event, frame.f_code.co_qualname)))
    try:
        session.run(None, {"x": x})
    finally:
        sys.setprofile(None)
    return calls


def test_scratch_is_in_the_memory_plan_and_no_step_is_slow():
    compilation, shape = compile_source(network()), (1, 3, 400, 400)
    assert not any(step["slow"] or step["host"] for step in compilation.program.steps)
    assert set(compilation.program.image.imports) <= {"clock_gettime", "sched_yield", "syscall"}  # no allocator
    session = InferenceSession(network(), options(intra_op_num_threads=1))
    session.run(None, {"x": noise(*shape)})
    held = executor_of(session)._idle[0].blocks.total
    assert 0 <= held - compilation.arena_bytes([shape], 1) < 2**21


def test_the_first_call_does_what_later_ones_do():
    session, x = InferenceSession(network("1, 3, 64, 64")), noise(1, 3, 64, 64)
    modules = set(sys.modules)
    assert python_calls(session, x) == python_calls(session, x)
    assert set(sys.modules) == modules


def test_loading_starts_the_threads_and_touches_the_pages(tmp_path):
    script = """
        import resource
        def counts():
            return len(os.listdir("/proc/self/task")), resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        x = np.ones((1, 64, 128, 128), np.float32)
        threads, _ = counts()
        session = cliffless.InferenceSession(sys.argv[1])
        loaded = counts()
        session.run(None, {"x": x})
        ran = counts()
        print(loaded[0] - threads, ran[0] - loaded[0], ran[1] - loaded[1])
    """
    text = """(float[1, 64, 128, 128] x) => (float[1, 4096, 1, 1] y) {
        a = Conv(x, w0)  b = MaxPool<kernel_shape=[2,2]>(a)  c = GlobalAveragePool(b)  y = Conv(c, w1)
    }"""
    source = model(text, w0=noise(256, 64, 1, 1), w1=noise(4096, 256, 1, 1))
    # With huge pages off, the arena and the weights are thousands of pages.
    script = "\n        import ctypes; ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)" + script
    printed = run_python(script, support.cached_file(tmp_path, source), CLIFFLESS_THREADS="3")
    at_load, in_call, faults = map(int, printed.split())
    assert (at_load, in_call) == (2, 0)
    assert faults < 50


def test_loading_imports_what_host_steps_need(tmp_path):
    script = """
        session = cliffless.InferenceSession(sys.argv[1])
        before = set(sys.modules)
        session.run(None, {"x": np.ones(3, np.float32)})
        print(set(sys.modules) - before)
    """
    assert run_python(script, support.cached_file(tmp_path, support.HOST_STEP)) == "set()"


def test_constant_weights_are_packed_when_compiling_and_others_in_a_visible_step():
    text = "(float[N, 1280] x{}) => (float[N, 1001] y) {{ y = MatMul(x, w) }}"
    constant = program_of(InferenceSession(model(text.format(""), w=noise(1280, 1001))))
    assert len(constant.steps) == 1
    assert constant.weights.readonly
    assert len(constant.weights) >= 4 * 1280 * 1001
    fed = program_of(InferenceSession(model(text.format(", float[1280, 1001] w"))))
    assert any("pack" in step["kernel"] + step["reason"] for step in fed.steps)


def test_a_new_size_does_what_a_repeated_one_does_and_keeps_nothing():
    session = InferenceSession(network())
    largest = noise(1, 3, 64, 64)
    session.run(None, {"x": largest})
    repeated, held = python_calls(session, largest), executor_of(session)._idle[0].blocks.total
    for height in range(2, 64, 6):
        assert python_calls(session, noise(1, 3, height, 66 - height)) == repeated
    assert executor_of(session)._idle[0].blocks.total == held


def test_python_does_no_work_for_each_layer():
    deep = InferenceSession(network("1, 3, 8, 8"))
    shallow = InferenceSession(model("(float[1, 3, 8, 8] x) => (float[] y, float[] z) { y = Relu(x) z = Neg(x) }"))
    assert python_calls(deep, noise(1, 3, 8, 8)) == python_calls(shallow, noise(1, 3, 8, 8))


def dense_network(shape):
    text = f"""(float[{shape}] x) => (float[?, 64, ?, ?] y) {{
        first = Conv<pads=[1,1,1,1]>(x, w0)
        active = Relu(first)
        y = Conv<pads=[1,1,1,1]>(active, w1)
    }}"""
    return model(text, w0=noise(64, 64, 3, 3), w1=noise(64, 64, 3, 3, seed=1))


def multiplying_algorithms(compilation, shape):
    """Of the steps that run at this shape. The side of a Winograd patch is left out, as tiles are."""
    steps = [compilation.program.steps[number] for number in compilation.steps_taken([shape])]
    assert not any(step["slow"] for step in steps)
    names = [step["kernel"].split("_")[0].rstrip("234") for step in steps]
    return [name for name in names if name not in ("map", "sizes", "reduce")]


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize(
    ("build", "channels", "shapes"),
    [
        (dense_network, 64, [(1, 2, 3), (9, 2, 2), (1, 1, 900), (2, 500, 700)]),
        (network, 3, [(1, 96, 96), (1, 1000, 900)]),
    ],
)
def test_free_axes_get_the_kernels_and_the_memory_of_fixed_ones(build, channels, shapes, target):
    free = compile_source(build(f"N, {channels}, H, W"), target)
    for batch, height, width in shapes:
        shape = (batch, channels, height, width)
        fixed = compile_source(build(", ".join(map(str, shape))), target)
        assert multiplying_algorithms(free, shape) == multiplying_algorithms(fixed, shape), shape
        assert free.arena_bytes([shape], 1) <= 1.05 * fixed.arena_bytes([shape], 1), shape


@pytest.mark.parametrize("how", ["drop", "close"])
def test_a_session_frees_its_code_weights_and_arenas_without_the_collector(how):
    def mapped(address):
        spans = (line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines())
        return any(int(start, 16) <= address < int(end, 16) for start, end in spans)

    session = InferenceSession(network())
    session.run(None, {"x": noise(1, 3, 8, 8)})
    executor = executor_of(session)
    weights = np.frombuffer(executor.program.weights, np.uint8).ctypes.data
    addresses = [executor.image.address, weights, *executor._idle[0].blocks._by_address]
    del executor
    assert all(map(mapped, addresses))
    if how == "close":
        session.close()
    else:
        del session
    assert not any(map(mapped, addresses))


def test_a_cache_hit_imports_neither_onnx_nor_the_compiler(tmp_path):
    script = """
        for file, feed in zip(sys.argv[1:], [{}, {"axes": [1]}]):
            cliffless.InferenceSession(file).run(None, feed | {"x": np.ones((2, 3), np.float32)})
        print(*sys.modules)
    """
    files = [support.cached_file(tmp_path, support.RELU), support.cached_file(tmp_path, support.AXES_FROM_INPUT, "b")]
    InferenceSession(files[1]).run(None, {"x": noise(2, 3), "axes": [1]})
    modules = run_python(script, *files).split()
    assert not {"onnx", "llvmlite", "typer", "rich", "dataclasses", "subprocess", "logging"} & set(modules)
    ours = {name.split(".")[1] for name in modules if name.startswith("cliffless.")}
    assert ours == {"compat", "cpu_speeds", "errors", "folders", "runtime", "session", "version"}
