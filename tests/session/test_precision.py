"""bfloat16 through sessions. On a CPU without its instructions, plain arithmetic stands in for them."""

import pickle

import numpy as np
import pytest

import cliffless
from cliffless.runtime import cpu
from cliffless.session import precision
from tests.cli.commands import command, saved
from tests.compiler.test_random_networks import RandomNet
from tests.pictures import several_pictures
from tests.session.support import model, network, noise, options, program_of

LAYERS = model(
    "(float[N,16] x) => (float[N,16] y) { a = MatMul(x, u) r = Relu(a) y = MatMul(r, v) }",
    u=noise(16, 16, seed=1),
    v=noise(16, 16, seed=2),
)
ROWS = {"x": noise(5, 16)}
needs_instructions = pytest.mark.skipif("not cpu.host_has_bfloat16()", reason="this CPU has no bfloat16")


@pytest.fixture
def any_cpu(monkeypatch):
    monkeypatch.setattr(precision, "host_has_bfloat16", lambda: True)


@pytest.fixture
def older_cpu(monkeypatch):
    monkeypatch.setattr(precision, "host_has_bfloat16", lambda: False)


def in_bfloat16(source, **fields):
    return cliffless.InferenceSession(source, options(precision="bfloat16", **fields))


def error(result, expected):
    return np.abs(result - expected).max() / np.abs(expected).max()


def test_it_is_not_the_default_and_has_its_own_entry_in_the_cache(any_cpu):
    sessions = [cliffless.InferenceSession(LAYERS), in_bfloat16(LAYERS), cliffless.InferenceSession(LAYERS)]
    exact, rounded, again = (session.run(None, ROWS)[0] for session in sessions)
    assert rounded.dtype == np.float32
    assert 1e-4 < error(rounded, exact) < 0.015
    np.testing.assert_array_equal(again, exact)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(sessions[1])).run(None, ROWS)[0], rounded)


def test_a_cpu_without_the_instructions_warns_and_runs_in_float32(older_cpu):
    with pytest.warns(UserWarning, match="runs the model in float32: this CPU has neither"):
        session = in_bfloat16(LAYERS)
    assert program_of(session).image == program_of(cliffless.InferenceSession(LAYERS)).image


def test_a_network_with_free_axes_agrees_at_any_size(any_cpu):
    sessions = in_bfloat16(network()), cliffless.InferenceSession(network())
    for shape in (1, 3, 2, 2), (3, 3, 10, 6), (1, 3, 130, 90):
        for result, expected in zip(*(session.run(None, {"x": noise(*shape)}) for session in sessions)):
            assert error(result, expected) < 0.015


@pytest.mark.parametrize("seed", [1, 2])
def test_a_random_network_agrees_for_any_thread_count(any_cpu, seed):
    net = RandomNet(seed)
    x = net.filter("input", 24)
    for _ in range(3):
        x = net.block(x)
    source = net.model((2, 3, 21, 30), [(net.filter(x, 16), 4)]).SerializeToString()
    feed = {"input": noise(2, 3, 21, 30)}
    alone, shared = (in_bfloat16(source, intra_op_num_threads=count).run(None, feed)[0] for count in (1, 2))
    assert 0 < error(alone, cliffless.InferenceSession(source).run(None, feed)[0]) < 0.015
    np.testing.assert_array_equal(shared, alone)


def test_a_trained_classifier_keeps_its_top_class(any_cpu, shared):
    def scores(**keywords):
        interpreter = cliffless.Interpreter(shared / "models/mobilenet_v1_025_float.tflite", **keywords)
        for picture in several_pictures(shared, 224, 224):
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.float32(picture[None] / 127.5 - 1))
            interpreter.invoke()
            yield interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

    for result, expected in zip(scores(precision="bfloat16"), scores()):
        assert result.argmax() == expected.argmax()
        assert not np.array_equal(result, expected)


def test_a_compiled_file_keeps_its_precision(tmp_path):
    command("compile", saved(tmp_path, LAYERS), "-o", tmp_path / "m.cliff")
    with pytest.warns(UserWarning, match="not compiled with --precision bfloat16"):
        in_bfloat16(tmp_path / "m.cliff")


@needs_instructions
def test_a_compiled_file_and_a_filled_cache_give_a_sessions_results(tmp_path, monkeypatch):
    file = saved(tmp_path, LAYERS)
    expected = in_bfloat16(file).run(None, ROWS)
    monkeypatch.setenv("CLIFFLESS_CACHE", str(tmp_path / "cache"))
    command("compile", file, "--precision", "bfloat16", "-o", tmp_path / "m.cliff")
    command("cache", "fill", file, "--precision", "bfloat16")
    monkeypatch.delattr("cliffless.session.compiling.compile_with_progress")
    for session in cliffless.InferenceSession(tmp_path / "m.cliff"), in_bfloat16(file):
        np.testing.assert_array_equal(session.run(None, ROWS), expected)


def test_a_file_in_bfloat16_is_refused_by_a_cpu_without_it(tmp_path, monkeypatch):
    target = "aarch64-linux:neoverse-v1" if "aarch64" in cpu.host_target_name() else "x86-64-v4"
    command(
        "compile", saved(tmp_path, LAYERS), "--precision", "bfloat16", "--target", target, "-o", tmp_path / "m.cliff"
    )
    flags = cpu.cpu_flags() - {"avx512_bf16", "bf16"}
    monkeypatch.setattr(cpu, "cpu_flags", lambda: flags)
    with pytest.raises(cliffless.UnsupportedError, match=r"lacks .*bf16"):
        cliffless.InferenceSession(tmp_path / "m.cliff")


@pytest.mark.parametrize("target", ["x86-64-v4", "aarch64-linux:neoverse-v1"])
def test_explain_shows_what_is_stored_in_bfloat16(tmp_path, target):
    printed = command("explain", saved(tmp_path, LAYERS), "--precision", "bfloat16", "--target", target)
    assert all(text in printed for text in ("multiply in bfloat16", "matmul_bf16", "shape  bfloat16["))


@pytest.mark.parametrize("target", ["x86-64-v3", "aarch64-linux:cortex-a76"])
def test_explain_says_that_a_target_lacks_it(tmp_path, target):
    with pytest.warns(UserWarning, match=f"in float32: the target {target} lacks"):
        printed = command("explain", saved(tmp_path, LAYERS), "--precision", "bfloat16", "--target", target)
    assert "lacks the instructions for bfloat16, so it runs in float32" in printed
    assert "bf16" not in printed


@needs_instructions
def test_check_and_run_take_the_precision(tmp_path):
    file = saved(tmp_path, LAYERS)
    command("check", file, "--precision", "bfloat16", "--duration", "0.01", "--tolerance", "1e-5", status=1)
    assert "ran in" in command("run", file, "--precision", "bfloat16")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--device", "cuda"], "applies to a CPU"),
        (["explain", "--target", "cuda:sm_90"], "applies to a CPU"),
        (["bench", "--engine", "onnxruntime"], "applies to the engine cliffless"),
    ],
)
def test_the_flag_is_refused_where_it_would_do_nothing(tmp_path, arguments, message):
    assert message in command(*arguments, saved(tmp_path, LAYERS), "--precision", "bfloat16", status=2)
