"""The engine and the command line on this machine, under Wine, under qemu, and on a stand-in for macOS.

`$CLIFFLESS_TEST_PLATFORMS` chooses among those. `make test-platforms` installs the other three, and tests them.
"""

import json
import os
import shutil

import numpy as np
import onnx
import pytest

from cliffless import InferenceSession
from cliffless.runtime.systems import system
from tests.cli.commands import command, saved
from tests.platforms.emulators import HERE, PLATFORMS, ROOT, run
from tests.session import support

RANDOM = np.random.default_rng(0)
QUANTIZED = support.model(
    """(uint8[1, 8, H, W] x) => (uint8[1, 24, H, W] y) <float step = {0.02}, float large = {0.5}, uint8 zero = {90},
                                                       int8 none = {0}> {
        y = QLinearConv <pads = [1, 1, 1, 1]> (x, step, zero, w, step, none, large, zero)
    }""",
    w=RANDOM.integers(-127, 128, (24, 8, 3, 3), np.int8),
)
# These call the system's C library, and the sum's running totals take a frame of more than a page.
DOUBLES = support.model("""(double[N] x, double[N] y) => (double[N] z) {
    a = Exp(x)  b = Tanh(y)  c = Pow(a, b)  d = Mod <fmod = 1> (c, y)  e = Sin(d)  z = Erf(e)
}""")
COLUMN_SUMS = support.model("(float[N, M] x) => (float[N, M] y) <int64 axis = {0}> { y = CumSum(x, axis) }")
MODELS = {
    "network.onnx": (support.network(), {"x": support.noise(2, 3, 48, 64)}),
    "quantized.onnx": (QUANTIZED, {"x": RANDOM.integers(0, 256, (1, 8, 9, 14), np.uint8)}),
    "doubles.onnx": (DOUBLES, {"x": RANDOM.uniform(-2, 2, 50), "y": RANDOM.uniform(1, 2, 50)}),
    "sums.onnx": (COLUMN_SUMS, {"x": support.noise(5, 3000)}),
}


class Visit:
    """A platform, and a folder of its own that holds the models and its cache."""

    def __init__(self, name, folder):
        self.name = name
        self.platform = PLATFORMS[name]
        self.folder = folder
        self.system = {"native": system.NAME, "arm": "linux"}.get(name, name)

    def python(self, *arguments, status=0, **environment):
        """What it printed, as bytes. The pool has two threads on any machine."""
        settings = {"CLIFFLESS_CACHE": "кэш", "CLIFFLESS_THREADS": "2", "PYTHONWARNINGS": "error::RuntimeWarning"}
        result = run(
            [*self.platform.python, *arguments], self.platform.environment | settings | environment, self.folder
        )
        assert result.returncode == status, (result.stdout + result.stderr).decode(errors="replace")
        return result.stdout if status == 0 else result.stdout + result.stderr

    def run_models(self, *names):
        seen = json.loads(self.python(HERE / "visitor.py", *names))
        for name in names:
            with np.load(self.folder / f"{name}.out.npz") as outputs:
                seen[name] = list(outputs.values())
        return seen


@pytest.fixture(scope="module", params=os.environ.get("CLIFFLESS_TEST_PLATFORMS", "native").split())
def visit(request, tmp_path_factory):
    visit = Visit(request.param, tmp_path_factory.mktemp(request.param) / "мои 模型 and more")
    visit.folder.mkdir()
    for name, (model, feed) in MODELS.items():
        saved(visit.folder, model, name)
        np.savez(visit.folder / f"{name}.in.npz", **feed)
    (visit.folder / "веса").mkdir()
    apart = {"save_as_external_data": True, "location": "веса/quantized.bin"}
    onnx.save(onnx.load_from_string(QUANTIZED), visit.folder / "quantized.onnx", **apart)
    network = visit.folder / "network.onnx"
    command("compile", network, "--target", visit.platform.target, "-o", visit.folder / "network.cliff")
    shutil.copy(f"{network}.in.npz", visit.folder / "network.cliff.in.npz")
    foreign = "x86-64-v2-windows" if visit.system == "linux" else "x86-64-v2"
    command("compile", visit.folder / "doubles.onnx", "--target", foreign, "-o", visit.folder / "foreign.cliff")
    return visit


@pytest.fixture(scope="module")
def first(visit):
    return visit.run_models(*MODELS)


@pytest.fixture(scope="module")
def second(visit, first):
    return visit.run_models(*MODELS, "network.cliff")


@pytest.fixture
def whole(visit):
    if visit.name == "macos":
        pytest.skip("the stand-in is for the engine alone")
    return visit


@pytest.mark.parametrize(("name", "tolerance"), list(zip(MODELS, [1e-5, 0, 1e-14, 1e-6], strict=True)))
def test_a_model_compiled_there_gives_what_it_gives_here(visit, first, name, tolerance):
    model, feed = MODELS[name]
    assert (first["system"], first["used the compiler"]) == (visit.system, True)
    support.assert_close(first[name], InferenceSession(model).run(None, feed), tolerance)


@pytest.mark.parametrize("name", ["network.onnx", "sums.onnx"])
def test_it_agrees_with_onnxruntime(first, name):
    support.assert_close(first[name], support.reference(*MODELS[name]))


def test_a_second_start_comes_from_the_cache(first, second):
    assert not second["used the compiler"]
    for name in MODELS:
        support.assert_close(second[name], first[name], 0)


def test_a_file_compiled_here_runs_there(first, second):
    support.assert_close(second["network.cliff"], first["network.onnx"], 1e-5)


def test_a_worker_sleeps_between_calls_and_wakes_for_the_next(second):
    assert (second["sleeps"], second["wakes"]) == (True, True)


def test_generated_code_reads_the_clock_that_python_does(second):
    *steps, call = second["profile"]
    moments = [call["ts"], *(step["ts"] for step in steps), call["ts"] + call["dur"]]
    assert len(steps) > 3
    assert moments == sorted(moments)


def test_errors_name_their_cause(visit, second):
    other = "windows" if visit.system == "linux" else "linux"
    assert "shapes [3] and [2] cannot be broadcast" in second["bad input"]
    assert f"on {other!r}" in second["foreign file"]
    assert f"on {visit.system!r}" in second["foreign file"]


def test_the_systems_module_keeps_its_contract(visit):
    options = ["-q", "--noconftest", "--assert=plain", "-p", "no:cacheprovider", "--basetemp", "temporary"]
    visit.python("-m", "pytest", *options, ROOT / "tests/runtime/systems/test_system.py")


def test_bench_reports_on_a_console_with_a_legacy_code_page(whole, first):
    shutil.copy(whole.folder / "doubles.onnx", whole.folder / "модель 1.onnx")
    arguments = ["модель 1.onnx", "--axis", "N=50", "--runs", "1", "--timeout", "600", "--json", "отчёт.json"]
    printed = whole.python("-m", "cliffless", "bench", *arguments, PYTHONIOENCODING="cp437")
    assert "\\u043c\\u043e" in printed.decode("cp437")
    assert "модель 1.onnx" in str(json.loads((whole.folder / "отчёт.json").read_bytes()))


def test_exec_passes_on_arguments_and_the_exit_status(whole):
    script = "import onnxruntime, sys; print(ascii(sys.argv[1:]), onnxruntime.InferenceSession); sys.exit(7)"
    arguments = ["two words", 'a "quote"', "модель"]
    python = whole.platform.python[-1]
    printed = whole.python("-m", "cliffless", "exec", "--", python, "-c", script, *arguments, status=7).decode()
    assert printed.startswith(f"{arguments!a} <class 'cliffless.")
