import os
import pickle
import sys
from pathlib import Path

import pytest

import cliffless
from tests.cli.commands import command, saved
from tests.cuda.conftest import ON_GPU
from tests.cuda.harness import CUDA
from tests.cuda.models import AFFINE, small_network
from tests.cuda.test_sessions import assert_affine
from tests.formats.onnx.support import floats, single

WITH_STAND_IN = """
import pytest
from tests.cuda.stand_in import Driver, install

install(pytest.MonkeyPatch(), Driver())
"""


def test_a_program_is_compiled_with_no_gpu_and_runs_without_triton_on_one_that_suits(stand_in, tmp_path, monkeypatch):
    driver = stand_in(capabilities=(86, 90))
    file = tmp_path / "affine.cliff"
    assert "for cuda:sm_80" in command("compile", saved(tmp_path, AFFINE), "--target", "cuda:sm_80", "-o", file)
    assert "for cuda:sm_80 +tf32" in command("explain", file)
    assert not driver.calls
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "triton", None)
        session = pickle.loads(pickle.dumps(cliffless.InferenceSession(file)))
    assert session.get_providers()[0] == CUDA
    assert_affine(session)
    with pytest.raises(cliffless.UnsupportedError, match=r"for cuda:sm_80, and Stand-in is sm_90.*--target cuda:sm_90"):
        cliffless.InferenceSession(file, providers=[(CUDA, {"device_id": 1})])
    stand_in(capabilities=())
    with pytest.raises(cliffless.UnsupportedError, match=r"for cuda:sm_80, and .*cannot start"):
        cliffless.InferenceSession(file)


def test_a_program_for_the_cpu_stays_there_with_a_warning(gpu, tmp_path):
    command("compile", saved(tmp_path, AFFINE), "-o", tmp_path / "affine.cliff")
    with pytest.warns(UserWarning, match="was compiled for the CPU"):
        assert_affine(cliffless.InferenceSession(tmp_path / "affine.cliff", providers=[CUDA]))


def test_explain_shows_what_runs_on_the_cpu_and_its_copies(gpu, tmp_path):
    model, _ = single("MatMul", floats(2, 3).astype(float), floats(3, 4).astype(float))
    file = saved(tmp_path, model.SerializeToString())
    printed = command("explain", file, "--target", "cuda:sm_90+host", "--precision", "float16")
    for words in "cuda:sm_90 +float16", "copy_to_cpu", "no kernel for this MatMul of float64", "copy_to_gpu":
        assert words in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "--target", "cuda:sm_61"], "one of sm_75, sm_80"),
        (["explain", "--target", "cuda"], "one of sm_75, sm_80"),
        (["explain", "--target", "cuda:sm_90+x86-64-v3-windows"], "only on Linux"),
        (["explain", "--precision", "float16"], "applies to a GPU"),
        (["compile", "--target", "cuda:sm_90", "--emit", "asm"], "is for CPUs"),
        (["run", "--device", "tpu"], "must be cpu, cuda"),
        (["run", "--device", "cuda:99"], "no GPU with device_id 99"),
    ],
)
def test_mistakes_are_named(gpu, tmp_path, arguments, message):
    assert message in command(arguments[0], saved(tmp_path, AFFINE), *arguments[1:], status=2)


def test_run_uses_the_gpu(stand_in, tmp_path):
    driver = stand_in()
    file = saved(tmp_path, small_network().SerializeToString())
    assert "ran in" in command("run", file, "--device", "cuda", "--precision", "float16", "--shape", "1,3,4,4")
    assert any("_f16_" in name for name in driver.launches)


def test_the_finder_profiles_the_gpu_and_never_times_a_fallback(tmp_path):
    engine = f"cliffless,provider={CUDA},precision=float16"
    if not ON_GPU:
        (tmp_path / "sitecustomize.py").write_text(WITH_STAND_IN)
        engine += f",env.PYTHONPATH={tmp_path}{os.pathsep}{Path(__file__).parents[2]}"
    arguments = ["profile", saved(tmp_path, AFFINE), "--shape", "2,4", "--engine"]
    printed = command(*arguments, engine)
    assert CUDA in printed and "map_f32" in printed
    assert "no GPU with device_id 99" in command(*arguments, f"{engine},provider.device_id=99", status=2)
