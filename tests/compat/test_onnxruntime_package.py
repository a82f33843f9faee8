"""The names and the tools of the package that stands in for onnxruntime."""

import inspect
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.datasets import get_example

import cliffless
from cliffless.compat.onnxruntime_extras import EXTRAS
from tests.session import support
from tests.session.support import RELU, model, noise, run_python

MANUAL = set(re.findall(r"\w+", (Path(__file__).parents[2] / "docs/onnxruntime.md").read_text()))
SWITCH = "cliffless.stand_in_for_onnxruntime()\n"


def public_names(thing):
    return {name for name in dir(thing) if name[0] != "_" and not inspect.ismodule(getattr(thing, name, None))}


def test_every_public_name_of_onnxruntime_is_here():
    ours = run_python(f"{SWITCH}import onnxruntime; print(*dir(onnxruntime))").split()
    assert public_names(onnxruntime) - {*ours} == {"import_capi_exception"}  # left over from its own import
    assert set(EXTRAS) <= MANUAL


def test_every_public_member_of_onnxruntimes_classes_is_here():
    session = cliffless.InferenceSession(RELU)
    instances = [session, session.io_binding(), session.get_inputs()[0], session.get_modelmeta()]
    instances += cliffless.SessionOptions(), cliffless.RunOptions(), cliffless.OrtValue(noise(1))
    for instance in instances:
        assert public_names(getattr(onnxruntime, type(instance).__name__)) <= {*dir(instance)}
    for name in "GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder", "OrtAllocatorType", "OrtMemType":
        theirs = {key: int(member) for key, member in getattr(onnxruntime, name).__members__.items()}
        assert getattr(cliffless, name).__members__ == theirs


def test_what_is_not_supported_says_why():
    with pytest.raises(cliffless.UnsupportedError, match=r"ModelCompiler is not supported.*cliffless compile"):
        cliffless.ModelCompiler(cliffless.SessionOptions(), "model.onnx")
    with pytest.raises(cliffless.UnsupportedError, match=r"SparseTensor.sparse_coo_from_numpy is not.*dense array"):
        cliffless.SparseTensor.sparse_coo_from_numpy()
    with pytest.raises(cliffless.UnsupportedError, match=r"RunOptions.add_active_adapter is not supported.*LoRA"):
        cliffless.RunOptions().add_active_adapter(None)
    assert not hasattr(cliffless, "NoSuchName")


def test_a_subclass_finds_the_private_fields_that_libraries_read():
    def fields(engine):
        session = engine.InferenceSession(RELU, providers=["CPUExecutionProvider"])
        names = [port.name for port in session._inputs_meta + session._outputs_meta]
        threads = session._sess_options.intra_op_num_threads
        return session._providers, session._provider_options, session._model_path, session._model_bytes, names, threads

    assert fields(cliffless) == fields(onnxruntime)


def test_a_running_process_is_switched_with_its_children():
    whose = "import onnxruntime; print(onnxruntime.InferenceSession.__module__.partition('.')[0], flush=True)"
    script = f"{SWITCH}{whose}\n{SWITCH}import subprocess; subprocess.run([sys.executable, '-c', {whose!r}])"
    assert run_python(script).split() == ["cliffless", "cliffless"]


def test_a_process_that_has_the_real_one_is_told_so(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "")
    with pytest.raises(cliffless.CliffError, match="imported already"):
        cliffless.stand_in_for_onnxruntime()


def test_without_the_real_package_its_tools_say_what_to_install():
    script = """
        cliffless.stand_in_for_onnxruntime()
        sys.path[:] = [folder for folder in sys.path if not os.path.isdir(f"{folder}/onnxruntime/capi")]
        native = "from onnxruntime.capi._pybind_state import quantize_matmul_4bits"
        for line in "import onnxruntime.quantization", native:
            try:
                exec(line)
            except ModuleNotFoundError as error:
                print(error)
    """
    assert run_python(script).count("pip install onnxruntime") == 2


QUANTISE = """
if sys.argv[2] == "ours":
    cliffless.stand_in_for_onnxruntime()
import onnx
from onnxruntime import quantization
from onnxruntime.capi._pybind_state import quantize_matmul_4bits

class Samples(quantization.CalibrationDataReader):
    left = iter([{"x": np.random.default_rng(seed).standard_normal((4, 32), np.float32)} for seed in range(3)])
    def get_next(self):
        return next(self.left, None)

os.chdir(sys.argv[1])
quantization.quant_pre_process(onnx.load("model.onnx"), "prepared.onnx", skip_symbolic_shape=True)
quantization.quantize_static("prepared.onnx", f"{sys.argv[2]}.onnx", Samples())
packed, scales, zeros = np.zeros((1, 1, 16), np.uint8), np.zeros((1, 1), np.float32), np.zeros((1, 1), np.uint8)
quantize_matmul_4bits(packed, np.linspace(-1, 1, 32, dtype=np.float32)[:, None], scales, zeros, 32, 1, 32, False)
print(quantization.calibrate.onnxruntime.InferenceSession.__module__.partition(".")[0], packed.tobytes().hex())
"""


def test_the_real_tools_run_their_sessions_on_cliffless(tmp_path):
    text = "(float[N, 32] x) => (float[N, 8] y) { a = MatMul(x, v) b = Tanh(a) y = MatMul(b, w) }"
    support.cached_file(tmp_path, model(text, v=noise(32, 16) / 8, w=noise(16, 8)))
    theirs, ours = (run_python(QUANTISE, tmp_path, side).split() for side in ("theirs", "ours"))
    assert (theirs[0], ours[0], ours[1]) == ("onnxruntime", "cliffless", theirs[1])
    theirs, ours = (
        {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(tmp_path / name).graph.initializer}
        for name in ("theirs.onnx", "ours.onnx")
    )
    assert ours.keys() == theirs.keys() and "a_scale" in ours
    for name, array in theirs.items():
        np.testing.assert_allclose(ours[name], array, rtol=1e-5)


def test_onnxruntimes_example_models_give_its_results():
    """The classifier among them has more coefficients than its input needs."""
    for name in "mul_1.onnx", "sigmoid.onnx", "logreg_iris.onnx":
        file = get_example(name)
        session = cliffless.InferenceSession(file)
        feed = {port.name: noise(*port.shape) for port in session.get_inputs()}
        (first, *rest), (expected, *expected_rest) = session.run(None, feed), support.reference(file, feed)
        support.assert_close([first], [expected])
        assert rest == [[pytest.approx(row, abs=1e-5) for row in scores] for scores in expected_rest]
