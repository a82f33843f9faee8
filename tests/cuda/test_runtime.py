"""The guarantees, and the failures, as NVIDIA's driver sees them."""

import gc
import os
import warnings
from collections import Counter

import numpy as np
import pytest

import cliffless
from cliffless.runtime.cuda import stream
from cliffless.runtime.memory import CALLS_IN_PERIOD
from tests.cuda.harness import CUDA
from tests.cuda.models import AFFINE, on_gpu, program_of, small_network
from tests.cuda.stand_in import ILLEGAL_ADDRESS
from tests.cuda.test_sessions import assert_affine
from tests.formats.onnx.support import floats, parse

IDENTITY_OF_FIRST = parse("""(float[n] x) => (float[1] y) <int64[1] zero = {0}, int64[1] one = {1}> {
    y = Slice(x, zero, one)
}""")


def calls_of(driver, session, feed):
    before = Counter(driver.calls)
    session.run(None, feed)
    return driver.calls - before


def test_the_first_call_a_new_size_and_a_repeated_one_ask_the_same_of_the_driver(stand_in):
    driver = stand_in()
    session = on_gpu(small_network(), shape_hint=(1, 3, 9, 9))
    first, *later = (calls_of(driver, session, {"x": floats(1, 3, size, 4)}) for size in (9, 9, 2, 5, 2))
    assert later == [first] * 4
    assert first == {
        "cuCtxPushCurrent_v2": 1,
        "cuMemcpyHtoDAsync_v2": 1,
        "cuLaunchKernelEx": 5,
        "cuMemcpyDtoHAsync_v2": 1,
        "cuStreamSynchronize": 1,
        "cuCtxPopCurrent_v2": 1,
    }


def test_free_axes_launch_the_kernels_of_the_fixed_twin(stand_in):
    driver = stand_in()
    fixed = small_network()
    for axis, size in zip(fixed.graph.input[0].type.tensor_type.shape.dim, (1, 3, 12, 12)):
        axis.dim_value = size
    results, launches = [], []
    for model in small_network(), fixed:
        results.append(on_gpu(model).run(None, {"x": floats(1, 3, 12, 12)})[0])
        launches.append([name.split("_")[0] for name in driver.launches])
        driver.launches.clear()
    launches[0].remove("sizes")  # the mean's divisor
    assert launches[0] == launches[1]
    np.testing.assert_allclose(*results, atol=1e-3)


def test_doing_without_the_cpus_arena_keeps_the_gpus_until_that_is_asked_for(stand_in):
    driver = stand_in()
    session = on_gpu(IDENTITY_OF_FIRST, enable_cpu_mem_arena=False)
    feed = {"x": np.ones(2**19, np.float32)}
    assert [calls_of(driver, session, feed)["cuMemAlloc_v2"] for _ in range(2)] == [1, 0]
    shrinking = cliffless.RunOptions()
    shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "gpu:0")
    session.run(None, feed, shrinking)
    assert driver.used_bytes < 2**16


def test_sizes_that_creep_up_seldom_grow_a_block(stand_in):
    driver = stand_in()
    session = on_gpu(IDENTITY_OF_FIRST, shape_hint=(1000,))
    feeds = ({"x": np.ones(size, np.float32)} for size in range(1000, 2000, 50))
    assert sum(calls_of(driver, session, feed)["cuMemAlloc_v2"] for feed in feeds) == 2


def test_memory_is_given_back_once_calls_stop_needing_it_and_all_of_it_on_closing(stand_in):
    driver = stand_in()
    session = on_gpu(IDENTITY_OF_FIRST)
    session.run(None, {"x": np.ones(2**20, np.float32)})
    assert driver.used_bytes > 2**22
    for _ in range(2 * CALLS_IN_PERIOD):
        session.run(None, {"x": np.ones(2, np.float32)})
    assert driver.used_bytes < 2**16
    gc.disable()
    try:
        session.close()
        assert (driver.allocations, driver.objects) == ({}, {})
    finally:
        gc.enable()


def test_arrays_larger_than_the_pinned_memory_pass_through_it_in_pieces(stand_in, monkeypatch):
    stand_in()
    monkeypatch.setattr(stream, "STAGING_BYTES", 1000)
    monkeypatch.setattr(stream, "PIECE_BYTES", 300)
    assert_affine(on_gpu(AFFINE), rows=211)


def test_running_out_of_memory_fails_that_call_alone(stand_in):
    stand_in(memory=2**20)
    session = on_gpu(AFFINE)
    with pytest.raises(cliffless.InputError, match="GPU is out of memory: Stand-in has no room for 480,000 more bytes"):
        session.run(None, {"x": np.ones((30_000, 4), np.float32)})
    assert_affine(session)


def test_a_call_that_fits_alone_is_not_failed_by_what_earlier_ones_left(stand_in):
    stand_in(memory=2**20)
    session = on_gpu(IDENTITY_OF_FIRST)
    for size in 150_000, 200_000:
        assert session.run(None, {"x": np.ones(size, np.float32)})[0] == 1


def test_weights_that_do_not_fit_are_named(stand_in):
    stand_in(memory=1000)
    with pytest.raises(cliffless.CliffError, match="GPU is out of memory"):
        on_gpu(small_network())


def test_a_tensor_past_32_bits_is_refused_before_it_is_allocated(gpu):
    outer = parse("(float[n, 1] x, float[1, m] y) => (float[n, m] z) { z = Mul(x, y) }")
    with pytest.raises(cliffless.InputError, match="2500000000 elements is past the GPU's limit"):
        on_gpu(outer).run(None, {"x": floats(50_000, 1), "y": floats(1, 50_000)})


def test_a_failed_launch_ends_the_call_and_is_named(stand_in):
    driver = stand_in()
    session = on_gpu(AFFINE)
    driver.failing["cuLaunchKernelEx"] = ILLEGAL_ADDRESS
    with pytest.raises(cliffless.CliffError, match=r"in cuLaunchKernelEx.*CUDA_ERROR_ILLEGAL_ADDRESS"):
        assert_affine(session)
    assert driver.calls["cuLaunchKernelEx"] == 1
    driver.failing.clear()
    assert_affine(session)


def test_use_after_a_fork_is_refused_and_the_parent_goes_on(gpu):
    session = on_gpu(AFFINE)
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        status = 1
        try:
            with pytest.raises(cliffless.UnsupportedError, match=r"after a fork.*'spawn'"):
                assert_affine(session)
            session.close()
            with pytest.warns(UserWarning, match="after a fork"):
                assert_affine(cliffless.InferenceSession(AFFINE, providers=[CUDA]))
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert_affine(session)


def test_a_program_that_is_all_on_the_gpu_starts_no_worker(gpu):
    session = on_gpu(AFFINE)
    assert program_of(session).device == "cuda"
    assert session._InferenceSession__runner.executor.threads == 1
