import platform
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from cliffless import InferenceSession
from cliffless.cpu import library
from tests.cli.commands import command, saved
from tests.cpu.libraries import build_example, call_example, link_program, run_example
from tests.session.support import model, network, noise, require_programs


@pytest.fixture(scope="module", autouse=True)
def c_compiler():
    require_programs("cc")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    return build_example(folder, saved(folder, network()))


def assert_same_as_python(program, source, x, threads=2):
    session = InferenceSession(source)
    expected = session.run(None, {session.get_inputs()[0].name: x})
    results = run_example(program, x, [array.dtype for array in expected], threads=threads)
    assert all(map(np.array_equal, results, expected))


@pytest.mark.parametrize(("shape", "threads"), [((1, 3, 2, 2), 1), ((2, 3, 130, 90), 5), ((0, 3, 4, 4), 0)])
def test_the_example_gives_pythons_results_at_any_size(example, shape, threads):
    assert_same_as_python(example, network(), noise(*shape), threads)


def test_a_face_detector_compiled_once_runs_at_sizes_that_it_never_saw(shared, tmp_path):
    source = shared / "models/yunet_n_dynamic.onnx"
    program = build_example(tmp_path, source)
    command("compile", source, "-o", tmp_path / "model.cliff")
    for shape in (1, 3, 96, 160), (2, 3, 352, 64):
        for other in source, tmp_path / "model.cliff":
            assert_same_as_python(program, other, 128 + 50 * noise(*shape))


def test_the_library_needs_only_the_c_library_and_exports_only_its_interface(example):
    def words(*arguments):
        return subprocess.check_output([*arguments, example.with_name("libmodel.so")], text=True).split()

    needed = [word for word in words("readelf", "--dynamic") if word.startswith("[")]
    assert all(word.startswith(("[libc.", "[libm.", "[libpthread.", "[ld-", "[libmodel.")) for word in needed)
    exported = words("nm", "--dynamic", "--defined-only")[2::3]
    assert exported == ["model_create", "model_destroy", "model_error", "model_output_shapes", "model_run"]
    assert any("_f32" in word for word in words("nm"))  # profilers see the kernels' names


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (noise(1, 3, 7, 8), b"node 'concat8' (Concat): shapes [1, 16, 6, 8] and [1, 16, 7, 8]"),
        (noise(1, 4, 8, 8), b"input 'x' must have 3 along axis 1, got 4"),
        (noise(3, 8, 8), b"input 'x' must have 4 axes, got 3"),
        (np.zeros((1, 3, 8, 8), np.uint8), b"input 'x' needs 768 bytes for its shape, got 192"),
    ],
)
def test_a_wrong_input_is_an_error(example, x, message):
    result = call_example(example, x)
    assert result.returncode == 1
    assert message in result.stderr


def test_shapes_that_follow_from_data_maths_functions_and_awkward_names_work(tmp_path):
    proto = onnx.load_from_string(
        model("""(int64[1] n) => (float[1] wave, float[?] ones) {
            real = Cast<to=1>(n)  wave = Sinh(real)  ones = ConstantOfShape<value = float[1] {1}>(n)
        }""")
    )
    proto.graph.output[1].name = proto.graph.node[2].output[0] = 'a "*/" \\ %s ??/ é\n$name'
    program = build_example(tmp_path, saved(tmp_path, proto.SerializeToString()))
    assert_same_as_python(program, proto.SerializeToString(), np.int64([7]))


def test_a_session_survives_errors_growth_and_fork(example):
    program = link_program(example.parent, Path(__file__).with_name("library_checks.c"))
    assert subprocess.run([program], env={"CLIFFLESS_THREADS": "3"}, timeout=600).returncode == 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates an older x86-64 CPU")
def test_a_cpu_without_the_instructions_refuses_the_library(tmp_path):
    require_programs("qemu-x86_64")
    program = build_example(tmp_path, saved(tmp_path, network()), "x86-64-v3")
    result = call_example(program, noise(1, 3, 2, 2), "qemu-x86_64", "-cpu", "Nehalem")
    assert result.returncode == 1
    assert b"compiled for x86-64-v3, and this CPU lacks" in result.stderr


def test_the_prefix_of_the_functions_follows_the_librarys_name():
    names = ["libmodel.so", "libface-finder.so.1", "3d.so", "lib.so", "libcliffless.so"]
    prefixes = ["model", "face_finder", "model_3d", "model", "model_cliffless"]
    assert [library.symbol_prefix(Path(name)) for name in names] == prefixes
