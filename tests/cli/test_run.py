import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.cli.commands import command, saved
from tests.session import support
from tests.session.support import model, network


def test_inputs_come_from_files_and_outputs_go_to_one(tmp_path):
    np.save(tmp_path / "a.npy", np.float32([1, 2]))
    onnx.save_tensor(onnx.numpy_helper.from_array(np.int32([3, 4])), tmp_path / "b.pb")
    inputs = "--input", f"a={tmp_path}/a.npy", "--input", f"b={tmp_path}/b.pb"
    printed = command("run", saved(tmp_path, support.PAIR), *inputs, "--threads", 1, "-o", tmp_path / "out.npz")
    assert "sum  float32 2  min 4  mean 5  max 6" in printed
    assert {name: array.tolist() for name, array in np.load(tmp_path / "out.npz").items()} == {
        "sum": [4, 6],
        "twice": [6, 8],
    }


def test_each_shape_is_a_turn_of_seeded_noise(tmp_path):
    file, shapes = saved(tmp_path, network()), ("--shape", "1,3,8,8", "--shape", "2x3x4x6")
    for name in "ab":
        command("run", file, *shapes, "-o", tmp_path / f"{name}.npz")
    first, second = (np.load(tmp_path / f"{name}.npz") for name in "ab")
    assert first["1/features"].shape == (2, 32, 4, 6)
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_an_input_of_unknown_rank_takes_any_shape(tmp_path):
    file = saved(tmp_path, model("(float[] x) => (float[] y) { y = Neg(x) }"))
    assert "y  float32 2x5" in command("run", file, "--shape", "2,5")
    assert "(Neg)" in command("explain", file, "--shape", "2,5")
    assert "give one with --shape" in command("run", file, status=2)


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (network()[:500], [], "model.onnx"),
        (model("(float[1] x) => (float[1] y) { y = Frobnicate(x) }"), [], "Frobnicate"),
        (network(), ["--shape", "1,3,7,8"], "concat8"),
        (network(), ["--shape", "1,4,8,8"], "does not fit the input x"),
        (network(), ["--mean", "0.5"], "apply to a picture"),
        (network(), ["--input", "absent.png"], "cannot read the picture absent.png"),
        (support.RELU, ["--input", "any.png"], "needs an input of 3 or 4 axes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_is_one_message_and_status_2(tmp_path, data, arguments, message):
    assert message in command("run", saved(tmp_path, data), *arguments, status=2)


def fed(folder, declared, *arguments):
    """What a model of this input gets from a picture of 6 by 4 pixels in one colour."""
    Image.new("RGB", (6, 4), (255, 51, 0)).save(folder / "picture.png")
    file = saved(folder, model(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}"))
    command("run", file, "--input", folder / "picture.png", "-o", folder / "out.npz", *arguments)
    return np.load(folder / "out.npz")["y"]


@pytest.mark.parametrize(
    ("declared", "arguments", "shape", "pixel"),
    [
        ("float[1, 3, 8, 10]", [], (1, 3, 8, 10), [1, 0.2, 0]),
        ("float[N, H, W, 3]", ["--bgr"], (1, 4, 6, 3), [0, 0.2, 1]),
        ("float[N, 3, H, W]", ["--shape", "2,3,5,7", "--mean", "0.5,0,0", "--std", "0.5"], (2, 3, 5, 7), [1, 0.4, 0]),
        ("float[3, H, W]", ["--mean", "127.5", "--std", "127.5"], (3, 4, 6), [1, -0.6, -1]),
        ("float[A, B, C, D]", ["--layout", "nchw", "--std", "1/255"], (1, 3, 4, 6), [255, 51, 0]),
        ("uint8[1, 2, 2, 3]", [], (1, 2, 2, 3), [255, 51, 0]),
        ("int8[1, 2, 2, 3]", [], (1, 2, 2, 3), [127, -77, -128]),
        ("uint8[1, 1, 2, 2]", [], (1, 1, 2, 2), [106]),
    ],
)
def test_a_picture_is_fitted_to_the_input(tmp_path, declared, arguments, shape, pixel):
    x = fed(tmp_path, declared, *arguments)
    assert x.shape == shape
    pixels = np.moveaxis(x, shape.index(len(pixel), -3), -1)
    np.testing.assert_allclose(pixels, np.broadcast_to(pixel, pixels.shape), atol=1e-5)


@pytest.mark.parametrize("labels", ["a b c", "none a b c", "b c"])
def test_labels_name_the_top_classes_with_or_without_a_background(tmp_path, labels):
    np.save(tmp_path / "x.npy", np.float32([[1, 3, 2]]))
    (tmp_path / "labels.txt").write_text("\n".join(labels.split()) + "\n")
    arguments = "--input", tmp_path / "x.npy", "--labels", tmp_path / "labels.txt"
    printed = command("run", saved(tmp_path, support.RELU), *arguments)
    assert printed.split()[-6:-2] == ["3", "b", "2", "c"]
    assert ("background" in printed.partition("note: ")[2]) == (labels != "a b c")


def test_a_trained_classifier_names_the_same_cat_from_any_form_of_its_labels(shared, tmp_path):
    models, file = shared / "models", tmp_path / "labels"
    arguments = "run", models / "mobilenet_v2_uint8.tflite", "--input", models / "chelsea.png", "--labels", file
    names = (models / "imagenet_labels.txt").read_text().splitlines()
    numbered = sorted(f"{number}: {name}" for number, name in enumerate(names))
    for text in "\n".join(names), "\n".join(names[1:]), json.dumps(names, indent=2), "\n".join(numbered):
        file.write_text(text)
        assert command(*arguments).splitlines()[-5].endswith("  Egyptian cat")
    file.write_text("\n".join(names[:-1]))
    assert "a line is missing" in command(*arguments, status=2)


def test_a_trained_classifier_sees_the_cat(shared):
    models = shared / "models"
    picture = "--input", models / "chelsea.png", "--mean", "0.5", "--std", "0.5"
    printed = command(
        "run", models / "mobilenet_v1_025_float.tflite", *picture, "--labels", models / "imagenet_labels.txt"
    )
    assert "cat" in printed.splitlines()[-5]


def test_the_cache_is_counted_and_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_CACHE", str(tmp_path / "cache"))
    command("run", saved(tmp_path, support.RELU))
    assert "1 compiled model," in command("cache", "info")
    assert "deleted 1 compiled model," in command("cache", "clear")
    assert "0 compiled models, 0 bytes" in command("cache", "info")
    (tmp_path / "cache").chmod(0o777)
    assert "ignored, since other users can write" in command("cache", "info")


def test_a_name_that_the_terminal_lacks_is_escaped_and_a_warning_is_one_line(tmp_path):
    file = saved(tmp_path, support.RELU, "模型 1.onnx")
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "CLIFFLESS_CACHE": str(file / "cache")}
    environment["CLIFFLESS_NO_CACHE"] = "false"
    result = subprocess.run([sys.executable, "-m", "cliffless", "run", file], env=environment, capture_output=True)
    assert (result.returncode, rb"\u6a21\u578b 1.onnx" in result.stdout) == (0, True)
    assert result.stderr.startswith(b"warning: the compiled model is not cached") and result.stderr.count(b"\n") == 1


def test_sizes_that_a_model_refuses_are_shown(tmp_path):
    printed = command("run", saved(tmp_path, support.network()), "--shape", "1,3,7,7", status=2)
    assert "The inputs were x=1x3x7x7; choose others with --axis" in printed
