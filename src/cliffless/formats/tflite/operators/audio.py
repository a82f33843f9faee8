"""The front end of TensorFlow's speech models: a spectrogram, and its mel-frequency cepstral coefficients."""

from __future__ import annotations

import math

import numpy as np

from cliffless.formats.layers import fourier, movement
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.registry import operator
from cliffless.graph import sizes
from cliffless.graph.builder import LARGEST_WINDOW
from cliffless.graph.formula import FLOAT32, Array
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_MOST_WEIGHTS = 2**24  # of the filter bank, and of the cosine transform
_LEAST_BAND = 1e-12  # keeps the logarithm of silence finite


def _whole_options(b: Importer, *names: str) -> list[int]:
    """LiteRT drops any fraction, even that of a frequency."""
    options = b.custom_options(names)
    return [int(options[name]) for name in names]


@operator("CUSTOM:AudioSpectrogram")
def spectrogram(b: Importer, audio: Value) -> Value:
    """(samples, channels) to (channels, frames, bins). A frame is padded with zeros to a power of two."""
    window, stride = _whole_options(b, "window_size", "stride")
    if not (2 <= window <= LARGEST_WINDOW and 1 <= stride <= LARGEST_WINDOW):
        b.fail(f"expected a window from 2 and a stride from 1, up to {LARGEST_WINDOW}, got {window} and {stride}")
    if audio.rank != 2 or audio.dtype != FLOAT32:
        b.fail(f"expected float32 of samples by channels, got {audio}")
    count = sizes.maximum(audio.shape[0] - window + stride, 0) // stride
    starts = movement.along(b, b.multiply(b.iota(count), stride), 0, 2)
    frames = b.gather(b.transpose(audio, (1, 0)), b.add(starts, b.iota(window)), 1)
    periodic_hann = constant(np.hanning(window + 1)[:window], FLOAT32)
    length = 1 << (window - 1).bit_length()
    frames = fourier.fitted(b, b.multiply(frames, periodic_hann), -1, length)
    pairs = fourier.transform(b, movement.unsqueeze(b, frames, [-1]), length // 2 + 1)
    real, imaginary = movement.pick(b, pairs, -1, 0), movement.pick(b, pairs, -1, 1)
    power = b.add(b.multiply(real, real), b.multiply(imaginary, imaginary))
    return power if b.custom_options().get("magnitude_squared") else b.map("sqrt", power)


def _mels(hertz: Array) -> Array:
    return np.asarray(1127 * np.log1p(hertz / 700))


def _filter_bank(hertz: Array, bands: int, lowest: int, highest: int) -> Array:
    """A row for each frequency. Each band is a triangle on the mel scale, that ends at its neighbours' peaks."""
    low, high = _mels(np.array([lowest, highest]))
    places = (_mels(hertz) - low) / (high - low) * (bands + 1)
    return np.asarray(np.maximum(1 - abs(places[:, None] - np.arange(1, bands + 1)), 0))


def _cosine_basis(bands: int, coefficients: int) -> Array:
    """The DCT-II. TensorFlow scales the first coefficient like the others."""
    angles = np.outer(np.arange(bands) + 0.5, np.arange(coefficients)) * math.pi / bands
    return np.asarray(math.sqrt(2 / bands) * np.cos(angles))


@operator("CUSTOM:Mfcc")
def cepstrum(b: Importer, power: Value, sample_rate: Value) -> Value:
    """A spectrogram of squared magnitudes to (channels, frames, coefficients)."""
    lowest, highest = _whole_options(b, "lower_frequency_limit", "upper_frequency_limit")
    bands, coefficients = _whole_options(b, "filterbank_channel_count", "dct_coefficient_count")
    if power.rank != 3 or power.dtype != FLOAT32:
        b.fail(f"expected a float32 spectrogram of three axes, got {power}")
    bins = b.static(power.shape[2], "the number of a spectrogram's bins")
    (rate,) = b.integers_in(sample_rate, "the sample rate")
    if not 1 <= coefficients <= bands or bands * max(bins, coefficients) > _MOST_WEIGHTS:
        b.fail(f"cannot take {coefficients} coefficients from {bands} bands of {bins} bins, within 2^24 weights")
    if rate < 1 or bins < 2 or not 0 <= lowest < highest:
        b.fail(f"cannot filter {lowest} to {highest} Hz from {bins} bins at a sample rate of {rate}")
    bin_width = 0.5 * rate / (bins - 1)
    # As in HTK, the bin nearest to the lowest frequency is left out, and so the constant term always is.
    used = range(int(1.5 + lowest / bin_width), int(highest / bin_width) + 1)
    if not used or used.stop > bins:
        b.fail(f"{lowest} to {highest} Hz must hold one of the {bins} bins, and end within half the rate of {rate}")
    magnitudes = b.map("sqrt", b.slice(power, 2, used.start, len(used)))
    bank = _filter_bank(np.array(used) * bin_width, bands, lowest, highest)
    levels = b.map("log", b.map("max", b.matmul(magnitudes, constant(bank, FLOAT32)), _LEAST_BAND))
    return b.matmul(levels, constant(_cosine_basis(bands, coefficients), FLOAT32))
