"""Pins the causes of the reference networks' speed, so that losing a fast kernel fails."""

from collections import Counter
from functools import cache

import pytest

from cliffless import zoo
from cliffless.compiler import pipeline
from cliffless.compiler.unfinished import Unfinished
from cliffless.cpu import backend
from cliffless.cpu.targets import AVX2
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request
from tests.building import kernels_of
from tests.cpu.planning import no_machine_code

KERNELS = {
    "mobilenetv2": {"banded": 14, "depthwise": 3, "direct": 1, "map": 1, "pointwise": 16, "reduce": 1},
    "resnet50": {
        "direct": 4,
        "map": 1,
        "matmul": 1,
        "pointwise": 33,
        "pool": 1,
        "reduce": 1,
        "tapwise": 1,
        "winograd2": 3,
        "winograd3": 5,
        "winograd4": 7,
    },
    "yolov4": {"direct": 1, "map": 8, "pointwise": 66, "pool": 6, "winograd2": 11, "winograd4": 32},
    "yolov7-face": {
        "converting": 1,
        "map": 5,
        "pointwise": 35,
        "pool": 9,
        "winograd2": 4,
        "winograd3": 2,
        "winograd4": 16,
    },
}
SHAPES = {
    "mobilenetv2": [(1, 3, 224, 224)],
    "resnet50": [(1, 3, 224, 224)],
    "yolov4": [(1, 416, 416, 3), (1, 608, 608, 3), (4, 256, 320, 3)],
    "yolov7-face": [(1, 3, 256, 256), (1, 3, 384, 384), (2, 3, 480, 640)],
}


@cache
def planned(name, disabled=frozenset()):
    """The network's plan for AVX2, without the time that LLVM would take or the memory that weights would."""
    data = zoo.path(name).read_bytes()

    def with_growth_for_weights(unfinished):
        return unfinished.program._replace(weights=unfinished.weights.usual.size / len(data))

    with no_machine_code(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Unfinished, "finish", with_growth_for_weights)
        compilation = pipeline.compile_model(read_model(data, Request()), backend.CpuBackend(AVX2, disabled))
        assert compilation.program.steps  # finishes it while the patch holds
        return compilation


@pytest.mark.parametrize("name", zoo.NAMES)
def test_each_layer_has_its_fast_kernel(name):
    compilation = planned(name)
    assert Counter(kernels_of(compilation)) == KERNELS[name]
    assert not any(step["slow"] for step in compilation.program.steps)


@pytest.mark.parametrize("name", zoo.NAMES)
def test_the_arena_is_near_the_most_that_is_alive_at_once(name):
    compilation = planned(name)
    for shape in SHAPES[name]:
        for threads in (1, 2, 16):
            assert compilation.arena_bytes([shape], threads) <= 1.2 * compilation.peak_live_bytes([shape], threads)


@pytest.mark.parametrize(
    ("name", "growth"), [("mobilenetv2", 1.05), ("resnet50", 1.6), ("yolov4", 2.2), ("yolov7-face", 2.1)]
)
def test_packed_weights_stay_near_the_models_size(name, growth):
    assert planned(name).program.weights <= growth


def test_algorithms_can_be_switched_off():
    assert not any(
        kernel.startswith("winograd") for kernel in kernels_of(planned("yolov7-face", frozenset({"winograd"})))
    )
    assert not {"banded", "depthwise"} & set(kernels_of(planned("mobilenetv2", frozenset({"depthwise"}))))
