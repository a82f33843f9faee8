import pytest

from cliffless import InferenceSession, UnsupportedError
from cliffless.runtime import native
from tests.session.support import RELU


def test_arrays_of_another_layout_are_refused_when_loading(monkeypatch):
    monkeypatch.setattr(native, "DATA_POINTER", native.DATA_POINTER + 8)
    with pytest.raises(UnsupportedError, match=r"NumPy .* lays out its arrays"):
        InferenceSession(RELU)
