import copy
import queue
import sys
import threading

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import cliffless
from cliffless.runtime import context
from cliffless.runtime.executor import Trace
from cliffless.runtime.host import seeding
from tests.session import support
from tests.session.support import RELU, model, noise, options

FEED = {"x": np.float32([[-1, 0, 2]])}


def answer_of(session, names, feed, run_options=None):
    answers = queue.Queue()

    def callback(outputs, user_data, error):
        answers.put(([output.tolist() for output in outputs], user_data, error, threading.current_thread()))

    session.run_async(names, feed, callback, "mine", run_options)
    *answer, thread = answers.get(timeout=60)
    assert thread is not threading.current_thread()
    return answer


@pytest.mark.parametrize("engine", [cliffless, onnxruntime], ids=lambda engine: engine.__name__)
def test_run_async_gives_outputs_or_an_error_to_its_callback(engine):
    settings = engine.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 2, 4
    session = engine.InferenceSession(RELU, settings)
    assert answer_of(session, None, FEED) == answer_of(session, ["y"], FEED) == [[[[0, 0, 2]]], "mine", ""]
    outputs, _, error = answer_of(session, None, {"x": noise(1, 4)})
    assert outputs == [] and "x" in error
    with pytest.raises(ValueError, match="'x'"):
        session.run_async(None, {}, print, None)


def test_an_exception_in_a_callback_is_shown(monkeypatch):
    shown = queue.Queue()
    monkeypatch.setattr(sys, "excepthook", lambda kind, *_: shown.put(kind))
    cliffless.InferenceSession(RELU).run_async(None, FEED, lambda *_: 1 / 0, None)
    assert shown.get(timeout=60) is ZeroDivisionError


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_run_async_works_after_a_fork(tmp_path):
    script = """
        import queue
        session, answers = cliffless.InferenceSession(sys.argv[1]), queue.Queue()
        def call():
            session.run_async(None, {"x": [[1, -1, 3]]}, lambda outputs, *_: answers.put(outputs[0].sum()), None)
            print(answers.get(timeout=60), flush=True)
        call()
        if os.fork():
            os.wait()
        else:
            call()
    """
    assert support.run_python(script, support.cached_file(tmp_path, RELU)).split() == ["4.0", "4.0"]


def test_terminate_ends_a_call_after_one_step_and_leaves_the_session_usable(monkeypatch):
    text = "(float[64, 64] x) => (float[64, 64] y) { a = MatMul(x, x) b = MatMul(a, a) y = MatMul(b, b) }"
    session, stop, x = cliffless.InferenceSession(model(text)), cliffless.RunOptions(), noise(64, 64)
    expected = session.run(None, {"x": x})
    trace_natively = context.Context._trace

    def set_as_the_steps_start(self, spans):
        stop.terminate = bool(entries)  # the first entry only asks for the outputs
        entries.append(spans)
        return trace_natively(self, spans)

    entries, trace = [], Trace([], [])
    monkeypatch.setattr(context.Context, "_trace", set_as_the_steps_start)
    with pytest.raises(cliffless.CliffError, match="terminate"):
        support.executor_of(session).run([x], [], stop, trace)
    assert len(trace.spans) == 1
    assert "terminate" in answer_of(session, None, {"x": x}, stop)[2]
    np.testing.assert_array_equal(session.run(None, {"x": x}), expected)
    stop.terminate = False
    np.testing.assert_array_equal(session.run(None, {"x": x}, stop), expected)


def test_a_copy_of_run_options_is_terminated_apart():
    first = cliffless.RunOptions()
    second = copy.copy(first)
    first.terminate = True
    assert (first.terminate, second.terminate) == (True, False)


@pytest.mark.parametrize("engine", [cliffless, onnxruntime], ids=lambda engine: engine.__name__)
def test_set_seed_repeats_a_series_in_new_sessions(engine, monkeypatch):
    monkeypatch.setattr(seeding, "_seed", None)
    draws = model("(float[8] x) => (float[8] y, float[8] z) { y = RandomNormalLike(x) z = RandomNormalLike(x) }")

    def series(seed):
        engine.set_seed(seed)
        session = engine.InferenceSession(draws)
        return [tuple(output) for _ in range(2) for output in session.run(None, {"x": noise(8)})]

    assert series(7) == series(7) != series(-8)
    assert len(set(series(7))) == 4


def test_a_value_takes_an_arrays_bits_for_another_type():
    text = "(bfloat16[2] x) => (float[2] y) { y = Cast<to=1>(x) }"
    bits = np.uint16([0x3F80, 0xC000])
    value = cliffless.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, 16)
    assert (value.data_type(), value.element_type(), value.data_ptr()) == ("tensor(bfloat16)", 16, bits.ctypes.data)
    assert cliffless.InferenceSession(model(text), options()).run(None, {"x": value})[0].tolist() == [1, -2]
    narrow = cliffless.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint8([1]), 17)
    assert (narrow.data_type(), narrow.element_type()) == ("tensor(float8e4m3fn)", 17)
    with pytest.raises(cliffless.InputError, match="of one size"):
        cliffless.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, 1)


@pytest.mark.parametrize(
    ("name", "number", "onnx_name"),
    [("int4", 22, "int4"), ("float4_e2m1fn", 23, "float4e2m1"), ("float8_e8m0fnu", 24, "float8e8m0")],
)
def test_a_value_of_a_narrow_type_has_onnxs_name_and_number(name, number, onnx_name):
    value = cliffless.OrtValue.ortvalue_from_numpy(np.ones(4, getattr(ml_dtypes, name)))
    assert (value.element_type(), value.data_type()) == (number, f"tensor({onnx_name})")


def test_packed_bits_are_not_taken_for_one_element_each():
    with pytest.raises(cliffless.UnsupportedError, match=r"an array of ml_dtypes\.int4"):
        cliffless.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint8([0x21]), 22)


def test_a_value_shares_a_dlpack_capsule_once():
    array = np.float32([1, 2, 3])
    capsule = array.__dlpack__()
    value = cliffless.OrtValue.from_dlpack(capsule)
    assert (value.data_ptr(), value.numpy().tolist()) == (array.ctypes.data, [1, 2, 3])
    with pytest.raises(cliffless.InputError, match="cannot share"):
        cliffless.OrtValue.from_dlpack(capsule)
