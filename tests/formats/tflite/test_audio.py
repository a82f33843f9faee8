import numpy as np
import pytest

import cliffless
from tests.formats.tflite.cases import cepstrum, spectrogram
from tests.formats.tflite.writing import fed, ints, invoke, noise, reference, write


@pytest.mark.parametrize(("window", "stride", "squared"), [(2, 1, True), (10, 25, False), (480, 160, True)])
def test_a_spectrogram_of_any_length_agrees_with_litert(window, stride, squared):
    data = write([spectrogram(fed(1, 2, signature=(-1, 2)), window, stride, squared)])
    ours = cliffless.Interpreter(model_content=data)
    for samples in window - 1, window, window + stride - 1, 1000:
        (result,), (expected,) = (invoke(each, [noise((samples, 2))]) for each in (ours, reference(data)))
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5 * expected.max(initial=0), strict=True)


def test_a_speech_front_end_agrees_with_litert_at_each_sample_rate_and_on_silence():
    first = spectrogram(fed(4000, 1), 480, 160)
    data = write([first, cepstrum(first.outputs[0], ints(0, is_fed=True), lowest=20.7, bands=40, coefficients=13)])
    ours, audio = cliffless.Interpreter(model_content=data), noise((4000, 1))
    audio[:1000] = 0
    for rate in 8000, 16000, 44100:  # at the last, some bands are narrower than a bin
        arrays = [audio, np.int32([rate])]
        np.testing.assert_allclose(invoke(ours, arrays), invoke(reference(data), arrays), rtol=1e-5, atol=1e-4)


FAULTS = {
    "a window from 2": spectrogram(fed(9, 1), 1, 1),
    "a stride from 1": spectrogram(fed(9, 1), 4, 0),
    "samples by channels": spectrogram(fed(9), 4, 2),
    "within half the rate of 6000": cepstrum(fed(1, 2, 65), ints(6000)),
    "at a sample rate of 0": cepstrum(fed(1, 2, 65), ints(0)),
    "cannot take 9 coefficients from 8 bands": cepstrum(fed(1, 2, 65), ints(16000), bands=8, coefficients=9),
    "within 2\\^24 weights": cepstrum(fed(1, 2, 65), ints(16000), bands=2**30),
}


@pytest.mark.parametrize("message", FAULTS)
def test_settings_that_cannot_work_are_named(message):
    with pytest.raises(cliffless.ModelError, match=message):
        cliffless.Interpreter(model_content=write([FAULTS[message]]))
