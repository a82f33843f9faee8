import ml_dtypes
import numpy as np
import pytest

from cliffless.errors import InputError
from cliffless.runtime.boundary import decode, encode


@pytest.mark.parametrize(
    ("codec", "value"),
    [
        ("tensor(string)", np.array([["a", "\0名"]], object)),
        ("tensor(bfloat16)", np.array([1.5, -3], ml_dtypes.bfloat16)),
        ("tensor(int4)", np.array([-8, 7], ml_dtypes.int4)),
        ("seq(tensor(float16))", [np.ones(2, np.float16), np.zeros((), np.float16)]),
        ("optional(seq(tensor(double)))", None),
        ("optional(tensor(int64))", np.arange(3)),
        ("seq(map(string,tensor(float)))", [{"a": 0.5}]),
    ],
)
def test_a_value_comes_back_as_it_went_in(codec, value):
    objects, details = ["taken"], {"codec": codec}
    assert repr(decode(details, encode(details, value, objects), objects)) == repr(value)


@pytest.mark.parametrize(
    ("codec", "value", "message"),
    [
        ("tensor(string)", np.zeros(2), "must be str"),
        ("seq(tensor(float))", np.zeros(2, np.float32), "give a list"),
        ("seq(tensor(float))", [np.zeros(2)], "got float64; convert it"),
    ],
)
def test_a_value_of_another_type_is_refused(codec, value, message):
    with pytest.raises(InputError, match=message):
        encode({"codec": codec}, value, [])
