"""Trained models, as their publishers exported them."""

from collections import Counter

import numpy as np
import pytest

import cliffless
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request
from tests.formats.onnx.support import assert_close, peer_session


@pytest.mark.parametrize("name", ["ppocrv4_det", "ultraface_rfb320", "yolox_nano", "yunet_n_dynamic"])
def test_an_image_network_needs_no_size_from_data_and_no_host_step(shared, name):
    graph = read_model((shared / "models" / f"{name}.onnx").read_bytes(), Request()).graph
    counts = Counter(type(node.primitive).__name__ for node in graph.nodes)
    assert counts["Convolution"] > 50
    assert not {"ReadSizes", "Host", "Gather"} & set(counts)


def test_silero_vad_follows_onnx_runtime_over_a_long_stream(shared):
    path, generator = shared / "models" / "silero_vad.onnx", np.random.default_rng(0)
    engines = cliffless.InferenceSession(path), peer_session(path)
    for rate, batch, chunk in (16000, 1, 576), (8000, 3, 288):
        time = np.arange(600 * chunk) / rate
        pitch = 2 * np.pi * np.cumsum(140 + 30 * np.sin(5 * time)) / rate
        vowel = sum(np.sin(n * pitch) / (1 + abs(n - 4 - 2 * np.sin(9 * time))) for n in range(1, 20))
        sound = 0.2 * vowel * np.maximum(np.sin(3 * time), 0) + 0.01 * generator.standard_normal((batch, len(time)))
        streams = []
        for engine in engines:
            state, chances = np.zeros((2, batch, 128), np.float32), []
            for piece in np.split(sound.astype(np.float32), 600, axis=1):
                chance, state = engine.run(None, {"input": piece, "state": state, "sr": np.array(rate)})
                chances.append(chance)
            streams.append([np.array(chances), state])
        assert np.ptp(streams[1][0]) > 0.2  # the sound moves it, so agreement means something
        assert_close(*streams, tolerance=1e-3)
