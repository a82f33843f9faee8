import numpy as np
import onnx
import pytest

from cliffless.errors import InputError
from cliffless.measure.inputs.feeds import make_feeds, parse_shape
from cliffless.measure.inputs.sizes import other_sizes
from cliffless.measure.inputs.specs import InputSpec

IMAGE = [InputSpec("a=b:0", "float32", ("batch", 3, "?", "?"))]
TEXT = [InputSpec("ids", "int64", ("batch", "tokens")), InputSpec("mask", "int64", ("batch", "tokens"))]


def shapes(feeds):
    return [[array.shape for array in feed.values()] for feed in feeds]


@pytest.mark.parametrize("text", ["1,3,8", "1x3x8", "[1, 3, 8]", "(1,3,8,)", "1 3 8", "1\u00d73\u00d78"])
def test_a_shape_is_read_as_people_type_it(text):
    assert parse_shape(text) == (None, (1, 3, 8))


def test_repeated_shapes_are_turns_and_named_axes_follow():
    assert shapes(make_feeds(TEXT, ["ids=1,5", "ids=2,7"])) == [[(1, 5), (1, 5)], [(2, 7), (2, 7)]]


def test_noise_is_seeded_and_signed_and_free_axes_get_usual_sizes():
    [first], [second] = make_feeds(IMAGE), make_feeds(IMAGE)
    assert first["a=b:0"].shape == (1, 3, 224, 224) and first["a=b:0"].min() < -0.9
    np.testing.assert_array_equal(first["a=b:0"], second["a=b:0"])


def test_inputs_come_from_npy_npz_and_pb_files(tmp_path):
    ids = np.arange(6).reshape(2, 3)
    np.save(tmp_path / "a.npy", np.asfortranarray(ids.astype(">i8")))
    np.savez(tmp_path / "a.npz", ids=ids, mask=ids * 0)
    onnx.save_tensor(onnx.numpy_helper.from_array(ids, "ids"), tmp_path / "a.pb")
    for text in (f"ids={tmp_path}/a.npy", f"{tmp_path}/a.npz", f"ids={tmp_path}/a.npz", f"{tmp_path}/a.pb"):
        [feed] = make_feeds(TEXT, inputs=[text])
        assert feed["ids"].tobytes() == ids.tobytes() and feed["mask"].shape == (2, 3)


@pytest.mark.parametrize(
    ("specs", "given", "reason"),
    [
        (IMAGE, ["1,4,8,8"], "does not fit"),
        (IMAGE, ["1,-3"], "whole numbers"),
        (IMAGE, ["y=1,3,8,8"], "no input 'y'"),
        (IMAGE, ["99999,3,9999,9999"], "too large"),
        (IMAGE, ["0,3,999999999999,999999999999"], "too large"),
        (IMAGE, ["1," * 70], "32 axes"),
        (TEXT, ["1,5"], "which input"),
        (TEXT, ["ids=1,1"] * 3 + ["mask=1,1"] * 2, "1 or 3"),
    ],
)
def test_a_wrong_shape_says_why(specs, given, reason):
    with pytest.raises(InputError, match=reason):
        make_feeds(specs, given)


def test_a_wrong_file_says_why(tmp_path):
    np.save(tmp_path / "double.npy", np.zeros((1, 3, 2, 2)))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "double.npy").read_bytes()[:140])
    for name, reason in ("double.npy", "astype"), ("cut.npy", "not a whole"), ("none.npy", "no such"):
        with pytest.raises(InputError, match=reason):
            make_feeds(IMAGE, inputs=[str(tmp_path / name)])


def test_other_sizes_vary_image_axes_apart_and_tied_axes_together():
    images = shapes(other_sizes(IMAGE, make_feeds(IMAGE)[0]))
    assert images[0] == [(1, 3, 384, 384)] and len({each[0] for each in images}) == 120
    texts = shapes(other_sizes(TEXT, make_feeds(TEXT)[0]))
    assert len(texts) >= 8 and all(ids == mask and ids[0] == 1 for ids, mask in texts)
    assert other_sizes([InputSpec("x", "float32", (1, 4))], {"x": np.zeros((1, 4))}) == []
