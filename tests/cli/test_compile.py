import re
import struct
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from cliffless import InferenceSession, UnsupportedError
from cliffless.runtime import cpu
from tests.cli.commands import command, saved
from tests.session import support
from tests.session.support import assert_close, network, noise, reference


@pytest.mark.parametrize("target", ["host", "x86-64-v2", "x86-64-v4", "aarch64-linux"])
def test_a_compiled_file_runs_at_any_size_without_its_source_or_is_refused(tmp_path, target):
    source = saved(tmp_path, network())
    command("compile", source, "-o", tmp_path / "model.cliff", "--target", target)
    source.unlink()
    if not cpu.TARGET_FLAGS.get(target, set()) <= cpu.cpu_flags():
        with pytest.raises(UnsupportedError, match=f"compiled for {target}, and this CPU lacks"):
            InferenceSession(tmp_path / "model.cliff")
        return
    session = InferenceSession(tmp_path / "model.cliff")
    for feed in {"x": noise(1, 3, 6, 34)}, {"x": noise(2, 3, 50, 2)}:
        assert_close(session.run(None, feed), reference(network(), feed))


def test_a_compiled_file_needs_no_compiler_and_perf_gets_its_names(tmp_path):
    command("compile", saved(tmp_path, support.HOST_STEP), "-o", tmp_path / "model.cliff")
    script = """
        sys.modules["onnx"] = sys.modules["llvmlite"] = None
        import pickle
        session = pickle.loads(pickle.dumps(cliffless.InferenceSession(sys.argv[1])))
        print(os.getpid(), session.run(None, {"x": [0, 5, 7]})[0])
    """
    pid, result = support.run_python(script, tmp_path / "model.cliff", CLIFFLESS_PERF_MAP="1").split(" ", 1)
    names = (file := Path(f"/tmp/perf-{pid}.map")).read_text()
    file.unlink()
    assert result == "[0 1 2]"
    assert re.search(r"^[0-9a-f]+ [0-9a-f]+ cliffless_run$", names, re.MULTILINE)


def test_every_stage_is_written_for_the_model_or_one_step(tmp_path):
    file = saved(tmp_path, network())

    def emit(stage, *arguments):
        command("compile", file, "--target", "aarch64-linux", "--emit", stage, "-o", tmp_path / "stage", *arguments)
        return (tmp_path / "stage").read_bytes()

    def functions(module):
        module.verify()
        return {function.name for function in module.functions if not function.is_declaration}

    whole = functions(llvm.parse_assembly(emit("llvm").decode()))
    of_step = functions(llvm.parse_bitcode(emit("bitcode", "--step", 0)))  # its kernel, and the routines that it calls
    (first,) = (name for name in of_step if "_f32_" in name)
    assert "cliffless_run" in whole - of_step
    assert of_step < whole
    assert f"\n{first}:" in emit("asm", "--step", 0).decode()
    assert struct.unpack_from("<4s14xH", emit("object")) == (b"\x7fELF", 183)
    graph, step = emit("graph").decode(), emit("graph", "--step", 0).decode()
    assert ("'conv0'" in step, "'matmul11'" in step, "'matmul11'" in graph) == (True, False, True)


def test_the_graph_is_dumped_after_each_pass(tmp_path):
    printed = command(
        "compile", saved(tmp_path, support.COUNT), "--emit", "graph", "--dump-passes", tmp_path / "passes"
    )
    files = sorted((tmp_path / "passes").iterdir())
    assert len(files) > 3
    assert files[-1].read_text() == printed
    assert re.search(r"= Loop\(.*\n +body\(.*\n +%\d+: float32\[1\].* = Map\(", printed)


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (support.RELU, "", "-o model.cliff"),
        (support.RELU, "-o model.bin", "ends in .cliff"),
        (support.RELU, "-o absent/model.cliff", "folder that exists"),
        (support.RELU, "-o model.onnx --emit asm", "would overwrite the model"),
        (support.RELU, "-o m.cliff --target sparc", "no target 'sparc'"),
        (support.RELU, "-o m.cliff --target aarch64-linux:z80", "no Arm CPU 'z80'"),
        (support.RELU, "-o m.cliff --target x86-64-linux:z80", "no x86 CPU 'z80' here; choose the nearest of haswell"),
        (support.RELU, "-o m.cliff --target x86-64-v4:znver4", "x86-64-linux:CPU"),
        (support.RELU, "--emit asm --target x86-64-v2 --target x86-64-v3", "--emit asm takes one --target"),
        (support.RELU, "-o m.cliff --dump-passes d --target x86-64-v2 --target x86-64-v3", "takes one --target"),
        (support.RELU, "-o m.cliff --target cuda:sm_90 --target x86-64-v3", "compile one file for each GPU"),
        (support.RELU, "-o m.cliff --step 0", "--step needs --emit"),
        (support.RELU, "--emit asm --step 9", "no step 9"),
        (support.RELU, "-o libm.so --emit library --cc absent-cc", "'absent-cc' was not found"),
        (support.RELU, "-o libm.so --emit library --cc false", "could not link"),
        (support.HOST_STEP, "-o libm.so --emit library --cc false", "run in NumPy: Unique"),
        (support.AXES_FROM_INPUT, "-o m.cliff", "cannot be compiled ahead of time: node 'reducesum0' (ReduceSum)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_done_is_refused_and_leaves_no_file(tmp_path, monkeypatch, data, arguments, message):
    monkeypatch.chdir(tmp_path)
    file = saved(tmp_path, data)
    assert message in command("compile", file, *arguments.split(), status=2)
    assert list(tmp_path.iterdir()) == [file]
