import numpy as np
import pytest

from cliffless import InferenceSession, InputError
from tests.session import support
from tests.session.support import model, noise


@pytest.fixture(scope="module")
def relu():
    return InferenceSession(support.RELU)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "x",
    [
        noise(8, 6)[::2, ::-2],
        noise(3, 4).T,
        np.broadcast_to(noise(3), (5, 3)),
        read_only(noise(2, 3)),
        noise(2, 3).astype(">f4"),
        np.frombuffer(b"\0" + noise(2, 3).tobytes(), np.float32, offset=1).reshape(2, 3),
        noise(2, 3).view(np.memmap),
        noise(2, 3).tolist(),
        [[1, -2, 3]],
        [noise(3), noise(3)],
    ],
    ids="strided transposed broadcast read-only big-endian unaligned subclass floats integers rows".split(),  # noqa: SIM905
)
def test_any_layout_is_accepted_and_left_unchanged(relu, x):
    before = np.array(x, np.float32)
    (y,) = relu.run(None, {"x": x})
    assert np.array_equal(y, np.maximum(before, 0))
    assert np.array_equal(x, before)


@pytest.mark.parametrize("x", [np.array(-2, np.float32), np.float32(-2), -2.0, -2, np.float32([-2])])
def test_a_scalar_gives_an_array_of_rank_0(x):
    (y,) = InferenceSession(model("(float x) => (float y) { y = Abs(x) }")).run(None, {"x": x})
    assert (type(y), y.shape, y.item()) == (np.ndarray, (), 2)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"x": np.zeros((1, 3))}, r"'x' must be float32, got float64.*astype\(np.float32\)"),
        ({}, r"lacks the input 'x' \(tensor\(float\), shape \[N, 3\]\)"),
        ({"image": noise(1, 3)}, "no input 'image'. Its inputs are 'x'"),
        ({"x": noise(1, 3), "z": 1}, "no input 'z'"),
        ({"x": noise(3)}, r"'x' must have 2 axes.*got \[3\].*batch axis"),
        ({"x": noise(3, 4)}, r"'x' must have 3 along axis 1.*got \[3, 4\]"),
        ({"x": None}, "'x' must be an array of float32, got NoneType"),
        ({"x": [[1, 2, 3], [4]]}, "'x' cannot be read as an array"),
        ({"x": [["a", "b", "c"]]}, "'x' must hold numbers"),
        ({"x": np.broadcast_to(np.float32(1), (2**55, 3))}, "no memory for a contiguous copy of input 'x'"),
        (noise(1, 3), "must be a dict"),
        ([noise(1, 3)], "must be a dict"),
        (None, "must be a dict"),
    ],
)
def test_a_wrong_feed_names_the_input_and_the_cure(relu, feed, message):
    with pytest.raises(InputError, match=message):
        relu.run(None, feed)


@pytest.mark.parametrize("value", [1.5, 2**31, float("nan")])
def test_a_list_is_never_rounded_or_wrapped_into_an_integer_input(value):
    with pytest.raises(InputError, match="'b' must be int32"):
        InferenceSession(support.PAIR).run(None, {"a": [1], "b": [value]})


def test_memory_past_the_limit_is_refused_and_the_session_goes_on(monkeypatch):
    monkeypatch.setenv("CLIFFLESS_MEMORY_LIMIT", str(2**22))
    session = InferenceSession(support.network())
    with pytest.raises(InputError, match="CLIFFLESS_MEMORY_LIMIT"):
        session.run(None, {"x": noise(1, 3, 512, 512)})
    assert session.run(None, {"x": noise(1, 3, 8, 8)})[1].shape == (1, 10)
