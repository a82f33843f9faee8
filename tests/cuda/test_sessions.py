import json
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cliffless
from cliffless.runtime.cuda import api
from tests.cuda.harness import CUDA
from tests.cuda.models import AFFINE, on_gpu, options, program_of, small_network
from tests.formats.onnx.support import assert_close, floats, peer_session

CPU = "CPUExecutionProvider"
IMAGE = {"x": floats(1, 3, 6, 5)}


def assert_affine(session, rows=3):
    x = floats(rows, 4)
    assert_close(session.run(None, {"x": x}), [2 * x, x + 1], 0)


@pytest.mark.parametrize(
    ("provider", "precision", "arithmetic", "tolerance"),
    [({}, "float32", "tf32", 2e-3), ({"use_tf32": "0"}, "float32", "float32", 1e-5), ({}, "float16", "float16", 3e-3)],
)
def test_options_choose_the_arithmetic(gpu, provider, precision, arithmetic, tolerance):
    session = on_gpu(small_network(), provider, precision=precision)
    target = program_of(session).target
    assert target["features"] == [arithmetic] or target["capability"] < 80
    assert_close(session.run(None, IMAGE), peer_session(small_network()).run(None, IMAGE), tolerance)


def test_a_float16_model_keeps_its_type(gpu):
    session = on_gpu(small_network("float16"))
    assert program_of(session).target["features"] == ["float16"]
    feed = {"x": IMAGE["x"].astype(np.float16)}
    expected = cliffless.InferenceSession(small_network("float16").SerializeToString()).run(None, feed)
    assert_close(session.run(None, feed), expected, 4e-3)


def test_providers_and_their_options_are_as_in_onnxruntime(stand_in):
    driver = stand_in(capabilities=(75, 120))
    assert (cliffless.get_available_providers(), cliffless.get_device()) == ([CUDA, CPU], "GPU")
    assert not driver.calls
    given = [{"device_id": "1", "cudnn_conv_algo_search": "HEURISTIC"}, {}]
    session = cliffless.InferenceSession(AFFINE, providers=[CUDA, CPU], provider_options=given)
    assert session.get_provider_options() == {CUDA: {"device_id": "1", "use_tf32": "1"}, CPU: {}}
    assert program_of(session).target["name"] == "cuda:sm_120"
    assert {owner for _, owner in driver.allocations.values()} == {1, None}
    assert_affine(session)
    assert pickle.loads(pickle.dumps(session)).get_provider_options() == session.get_provider_options()
    for providers, expected in ([CPU, CUDA], [CPU]), ([CUDA], [CUDA, CPU]):
        session.set_providers(providers)
        assert session.get_providers() == expected
        assert_affine(session)


@pytest.mark.parametrize(
    ("provider", "fields", "error", "message"),
    [
        ({"device_id": -1}, {}, cliffless.InputError, "device_id must be"),
        ({"use_tf32": "maybe"}, {}, cliffless.InputError, "use_tf32 must be"),
        ({"user_compute_stream": "1234"}, {}, cliffless.UnsupportedError, "user_compute_stream"),
        ({}, {"precision": "half"}, cliffless.InputError, "precision must be one of float32, bfloat16, float16"),
    ],
)
def test_wrong_options_are_named(gpu, provider, fields, error, message):
    with pytest.raises(error, match=message):
        on_gpu(AFFINE, provider, **fields)


def assert_falls_back(cause, provider=None):
    with pytest.warns(UserWarning, match=f"no {CUDA} here.*{cause}") as caught:
        session = cliffless.InferenceSession(AFFINE, options(enable_cache=False), [(CUDA, provider or {})])
    assert (caught[0].filename, session.get_providers()) == (__file__, [CPU])
    assert_affine(session)


@pytest.mark.parametrize(
    ("machine", "provider", "cause"),
    [
        ({"capabilities": ()}, {}, "cannot start.*CUDA_ERROR_NO_DEVICE"),
        ({"version": 11_080}, {}, r"driver is for CUDA 11\.8.*upgrade"),
        ({"capabilities": (61,)}, {}, "no kernels for 'sm_61'"),
        ({}, {"device_id": 3}, "no GPU with device_id 3"),
    ],
)
def test_without_a_usable_gpu_it_warns_with_the_cause_and_falls_back(stand_in, machine, provider, cause):
    stand_in(**machine)
    assert_falls_back(cause, provider)


def test_a_plain_install_offers_no_gpu_to_a_program_that_takes_any_provider(stand_in, monkeypatch):
    stand_in()
    monkeypatch.setitem(sys.modules, "triton", None)
    assert cliffless.get_available_providers() == [CPU]


def test_without_the_driver_it_falls_back(stand_in, monkeypatch):
    stand_in()
    monkeypatch.setattr(api, "open_library", lambda: api.ctypes.CDLL("libcliffless-absent.so.1"))
    assert cliffless.get_available_providers() == [CPU]
    assert_falls_back("driver is not installed")


def test_only_a_compile_needs_triton(stand_in, monkeypatch):
    stand_in()
    on_gpu(AFFINE)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "triton", None)
        cached = on_gpu(AFFINE)
        assert_falls_back(r"pip install 'cliffless\[cuda\]'")
    assert_affine(cached)


def test_it_warns_once_that_it_is_untested(stand_in):
    stand_in()
    with warnings.catch_warnings(record=True, action="always") as caught:
        on_gpu(AFFINE), on_gpu(AFFINE)
    assert ["untested on hardware" in str(each.message) for each in caught] == [True]


def test_a_session_on_the_cpu_imports_none_of_it():
    program = f"""
import sys, numpy, cliffless
options = cliffless.SessionOptions()
options.enable_cache = False
session = cliffless.InferenceSession({AFFINE!r}, options, ["{CPU}"])
binding = session.io_binding()
binding.bind_ortvalue_input("x", cliffless.OrtValue.ortvalue_from_numpy(numpy.ones((1, 4), "f")))
binding.bind_output("y")
session.run_with_iobinding(binding)
print([name for name in sys.modules if "cuda" in name or "gpu" in name or "triton" in name])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_concurrent_calls_have_their_own_memory(gpu):
    session = on_gpu(AFFINE)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: assert_affine(session, rows), range(40)))


def test_a_profile_has_each_kernels_time_on_the_device(stand_in, tmp_path):
    driver = stand_in()
    session = on_gpu(small_network(), enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    session.run(None, IMAGE)
    events = [event for event in json.loads(Path(session.end_profiling()).read_text()) if event["cat"] == "Node"]
    assert {"first_kernel_time", "second_kernel_time", "third_kernel_time"} <= {event["name"] for event in events}
    assert {event["args"]["provider"] for event in events} == {CUDA}
    assert len(events) == len(driver.launches) == driver.calls["cuEventElapsedTime"]
    assert min(event["dur"] for event in events) >= 250
