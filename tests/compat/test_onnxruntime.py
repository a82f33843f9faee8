import importlib.util
import os
import signal
import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import cliffless
from tests.session import support
from tests.session.support import PAIR, noise

FEED = {"a": np.float32([1, 2]), "b": np.int32([3, 4])}


def ordinary_program(ort):
    """What programs do with onnxruntime, and what they see."""
    ort.set_default_logger_severity(3)
    ort.disable_telemetry_events()
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena, options.log_severity_level = False, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.log_severity_level = 3
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "")
    yield run_options.get_run_config_entry("memory.enable_memory_arena_shrinkage")
    proto = onnx.load_from_string(PAIR)
    proto.producer_name, proto.doc_string, proto.model_version, proto.domain = "maker", "adds", 7, "org.example"
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    session = ort.InferenceSession(proto.SerializeToString(), sess_options=options, providers=providers)
    session.set_providers(["CPUExecutionProvider"])
    meta = session.get_modelmeta()
    yield meta.producer_name, meta.description, meta.version, meta.domain, meta.graph_name, meta.custom_metadata_map
    yield ort.get_device(), "CPUExecutionProvider" in ort.get_available_providers()
    yield session.get_providers(), session.get_provider_options(), session.get_overridable_initializers()
    yield session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning")
    yield [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()]
    yield [result.tolist() for result in session.run(output_names=None, input_feed=FEED, run_options=run_options)]

    values = {name: ort.OrtValue.ortvalue_from_numpy(array.copy()) for name, array in FEED.items()}
    for value in session.run_with_ort_values(["twice", "sum"], values):
        yield value.shape(), value.data_type(), value.element_type(), value.device_name(), value.numpy().tolist()
        yield value.is_tensor(), value.is_tensor_sequence(), value.is_sparse_tensor(), value.tensor_size_in_bytes()
        yield value.data_ptr() == value.numpy().ctypes.data
    yield session.run(["sum"], values)[0].tolist(), np.from_dlpack(values["a"]).tolist(), session._model_path
    yield [
        [result.tolist() for result in session.run(names, FEED)] for names in ([], {"twice": 0}.keys(), ("sum", "sum"))
    ]

    binding, b, twice = session.io_binding(), FEED["b"].copy(), np.zeros(2, np.int32)
    binding.bind_ortvalue_input("a", values["a"])
    binding.bind_input("b", "cpu", 0, np.int32, b.shape, b.ctypes.data)
    binding.bind_output("twice", "cpu", 0, np.int32, twice.shape, twice.ctypes.data)
    binding.bind_output("sum")
    for turn in range(2):
        values["a"].update_inplace(np.float32([turn, 5]))
        b += 1
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        yield twice.tolist(), [result.tolist() for result in binding.copy_outputs_to_cpu()]
    binding.clear_binding_outputs()
    total = ort.OrtValue.ortvalue_from_shape_and_type([2], np.float32)
    binding.bind_cpu_input("a", FEED["a"])
    binding.bind_ortvalue_output("sum", total)
    session.run_with_iobinding(binding)
    yield total.numpy().tolist(), [value.shape() for value in binding.get_outputs()]


def test_an_ordinary_program_sees_what_it_sees_in_onnxruntime():
    with warnings.catch_warnings(action="error"):
        ours = list(ordinary_program(cliffless))
    assert ours == list(ordinary_program(onnxruntime))


def test_a_provider_that_we_lack_falls_back_with_a_warning():
    with pytest.warns(UserWarning, match="no ROCMExecutionProvider") as caught:
        session = cliffless.InferenceSession(PAIR, providers=[("ROCMExecutionProvider", {}), "CPUExecutionProvider"])
    assert caught[0].filename == __file__
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_wrong_bindings_are_named():
    session = cliffless.InferenceSession(PAIR)
    binding = session.io_binding()
    for name, array in FEED.items():
        binding.bind_cpu_input(name, array)
    with pytest.raises(cliffless.InputError, match="no output is bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(cliffless.InputError, match="no output 'total'"):
        binding.bind_output("total")
    with pytest.raises(cliffless.UnsupportedError, match="'dml'"):
        binding.bind_output("sum", "dml")
    binding.bind_ortvalue_output("sum", cliffless.OrtValue.ortvalue_from_numpy(noise(3)))
    with pytest.raises(cliffless.InputError, match=r"'sum' is float32 of shape \[2\], but is bound to.*\[3\]"):
        session.run_with_iobinding(binding)


def python(script, *arguments, under_exec):
    prefix = [sys.executable, "-m", "cliffless", "exec", "--"] if under_exec else []
    return subprocess.run([*prefix, sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)


WHOSE = "import onnxruntime; print(onnxruntime.InferenceSession.__module__.partition('.')[0], flush=True)"


def test_exec_redirects_a_program_and_its_children_and_passes_on_its_status(tmp_path):
    script = f"""{WHOSE}
import importlib.metadata, subprocess, sys
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
subprocess.run([sys.executable, "-c", {WHOSE!r}])
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
print(onnxruntime.InferenceSession(sys.argv[1]).run(None, {{"x": [[-1, 0, 2]]}})[0], sys.argv[2])
try:
    onnxruntime.InferenceSession("absent.onnx")
except NoSuchFile:
    sys.exit(7)
"""
    result = python(script, support.cached_file(tmp_path, support.RELU), "--help", under_exec=True)
    assert (result.stdout, result.returncode) == ("cliffless\ncliffless\n[[0. 0. 2.]] --help\n", 7), result.stderr


def test_exec_leaves_no_signal_ignored_that_python_ignores():
    command = [sys.executable, "-m", "cliffless", "exec", "--", "sh", "-c", "kill -PIPE $$"]
    assert subprocess.run(command).returncode == -signal.SIGPIPE


def test_without_exec_a_real_onnxruntime_is_not_shadowed():
    assert python(f"import cliffless.compat.stand_in; {WHOSE}", under_exec=False).stdout == "onnxruntime\n"


def on_both_engines(package, script, *arguments):
    """Returns the lines that the script prints, after checking that they are the same on both engines."""
    if not importlib.util.find_spec(package):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {package}")
    theirs, ours = (python(f"{WHOSE}\n{script}", *arguments, under_exec=choice) for choice in (False, True))
    assert (theirs.returncode, ours.returncode) == (0, 0), theirs.stderr + ours.stderr
    assert ours.stdout == theirs.stdout.replace("onnxruntime", "cliffless", 1) != theirs.stdout
    return ours.stdout.splitlines()[1:]


def test_rapidocr_reads_the_same_text(shared):
    script = """
import sys
from rapidocr_onnxruntime import RapidOCR
for _, text, _ in RapidOCR()(sys.argv[1])[0]:
    print(ascii(text))
"""
    assert "segmentation" in on_both_engines("rapidocr_onnxruntime", script, shared / "models/page.png")[0]


def test_magika_gives_the_same_labels():
    script = """
import sys
from magika import Magika
for result in Magika().identify_paths(sys.argv[1:]):
    print(result.dl.label, result.output.label)
"""
    root = os.path.join(os.path.dirname(__file__), "../..")
    files = "Makefile pyproject.toml LICENSE .ci/run docs/api.md examples/run_model.c"
    labels = on_both_engines("magika", script, __file__, sys.executable, *(f"{root}/{name}" for name in files.split()))
    assert labels[0] == "python python"
    assert len(set(labels)) >= 6
