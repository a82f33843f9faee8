"""onert and Arm NN, each as the real runtime."""

import importlib.util
import subprocess

import pytest

from tests.formats.tflite import circle, writing
from tests.formats.tflite.writing import T, fed, fixed, op
from tests.measure.support import QUICK, cliffless

SYSTEM_PYTHON = "/usr/bin/python3"  # Debian's python3-pyarmnn is built for this one
ARMNN = f"armnn@{SYSTEM_PYTHON}"


@pytest.fixture(scope="module")
def onert():
    if not importlib.util.find_spec("onert"):
        pytest.skip("onert has wheels only for Linux and Python up to 3.12")
    return "onert"


@pytest.fixture(scope="module")
def armnn():
    if subprocess.run(f"{SYSTEM_PYTHON} -c 'import pyarmnn'", shell=True, capture_output=True).returncode:
        pytest.skip("needs Debian's python3-pyarmnn and libarmnn-cpuref-backend22")
    return ARMNN


@pytest.fixture(params=["onert", "armnn"])
def engine(request):
    return request.getfixturevalue(request.param)


def branches(free=False):
    """Two convolutions in a row beside a third, which Arm NN runs between them."""
    signature = (1, -1, -1, 4) if free else None

    def image():
        return T(fields={"shape": [1, 8, 8, 4]}, signature=signature)

    def convolution(x, taps):
        inputs = [x, fixed(4, taps, taps, 4), fixed(4)]
        return op("CONV_2D", inputs, image(), "Conv2D", strideW=1, strideH=1, fusedActivationFunction=taps == 1)

    x = fed(1, 8, 8, 4, signature=signature)
    first = convolution(x, 1)
    second, beside = convolution(first.outputs[0], 3), convolution(x, 5)
    return [first, second, beside, op("ADD", second.outputs + beside.outputs, image(), "Add")]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.tflite").write_bytes(writing.write(branches()))
    return tmp_path / "model.tflite"


def test_outputs_agree_with_litert_and_layers_are_the_models_operators(engine, model):
    report = cliffless("compare", model, "--engine", "litert", "--engine", engine, *QUICK).report
    assert report["outputs"]["agree"] is True
    side = report["sides"][1]
    assert (side["details"]["version"], side["details"]["provider"]) in (("0.1.0", "cpu"), ("22.0.0", "CpuRef"))
    assert {"load", "prepare", "first_call"} <= side["summary"]["phases"].keys()
    layers = {layer["name"]: layer for layer in side["layers"][:-1]}
    assert sorted(layers) == ["ADD_3", "CONV_2D_0", "CONV_2D_1", "CONV_2D_2"]
    assert all(layers[f"CONV_2D_{index}"]["ms"] > 0 for index in range(3))
    if engine == ARMNN:
        assert list(layers) == ["CONV_2D_0", "CONV_2D_2", "CONV_2D_1", "ADD_3"]
        assert layers["CONV_2D_0"]["kernel"] == "RefConvolution2dWorkload + RefActivationWorkload"


def test_a_back_end_that_is_missing_is_an_error_and_no_fallback(engine, model):
    backends = "absent+CpuRef" if engine == ARMNN else "absent+cpu"
    result = cliffless("bench", model, "--engine", f"{engine},backend={backends}")
    assert result.code == 2 and "has no back end 'absent'" in result.err


def test_onert_takes_a_back_end_for_each_operator_and_says_why_it_fails(onert, model):
    mixed = "onert,backend=cpu+ruy,env.OP_BACKEND_Conv2D=ruy"
    [side] = cliffless("profile", model, "--engine", mixed, "--runs", 1).report["sides"]
    assert {"ruy Conv2D", "cpu Add"} <= {layer["kernel"] for layer in side["layers"]}
    assert "NYI for operation" in cliffless("bench", model, "--engine", "onert,backend=ruy").err


def test_onert_and_cliffless_agree_on_a_zipped_package_at_sizes_in_turn(onert, tmp_path):
    package = circle.write_package(tmp_path / "package", {"model.circle": circle.write(branches(free=True))})
    sizes = "--shape", "1,6,5,4", "--shape", "1,9,12,4"
    report = cliffless(
        "compare", circle.zip_of(package), "--engine", onert, "--engine", "cliffless", *sizes, *QUICK
    ).report
    assert report["outputs"]["agree"] is True
    assert any(row["match"] == "both" and "CONV_2D_1" in row["nodes"] for row in report["layers"])


def test_a_circle_model_has_a_static_twin(onert, tmp_path):
    (tmp_path / "model.circle").write_bytes(circle.write(branches(free=True)))
    result = cliffless(
        "compare", tmp_path / "model.circle", "--static", "--engine", onert, "--shape", "1,8,8,4", *QUICK
    )
    assert result.report["outputs"]["agree"] is True


def test_arm_nn_says_what_it_cannot_do(armnn, tmp_path):
    (tmp_path / "model.tflite").write_bytes(writing.write(branches(free=True)))
    result = cliffless("bench", tmp_path / "model.tflite", "--engine", armnn, "--shape", "1,4,16,4")
    assert result.code == 2 and "only at the shape in the file, [1, 8, 8, 4]" in result.err
    assert "armnn@PYTHON" in cliffless("bench", tmp_path / "model.tflite", "--engine", "armnn==24.08").err
