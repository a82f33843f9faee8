"""Resize against exact rational arithmetic, and against ONNX Runtime where a scale has been rounded."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from onnx import helper

import cliffless
from cliffless.formats.layers.resize import COORDINATES, ROUNDINGS
from cliffless.graph import primitives as p
from tests.formats.onnx.support import assemble, declare, floats, peer_session, read, run, single

HALF = Fraction(1, 2)
ROUND = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda place: math.ceil(place - HALF),
    "round_prefer_ceil": lambda place: math.floor(place + HALF),
}
# Beyond the small ones, these pairs have ties that float32 misses.
PAIRS = [*itertools.product(range(1, 5), repeat=2), (20, 6), (14, 2), (7, 39), (36, 21), (30, 9), (26, 28), (22, 26)]
every_rule = pytest.mark.parametrize("rule", COORDINATES)


def exact_places(rule, size, new_size, scale):
    if rule in ("align_corners", "tf_crop_and_resize"):
        if new_size == 1:
            return [Fraction(size - 1, 2) if rule == "tf_crop_and_resize" else 0]
        return [Fraction(index * (size - 1), new_size - 1) for index in range(new_size)]
    if rule == "asymmetric" or scale == 1:
        return [index / scale for index in range(new_size)]
    if rule == "pytorch_half_pixel" and new_size == 1:
        return [0]
    shift = {"tf_half_pixel_for_nn": HALF, "half_pixel_symmetric": (size - new_size / scale) / 2}.get(rule, 0)
    return [(index + HALF) / scale - HALF + shift for index in range(new_size)]


def exact_nearest(rule, rounding, size, new_size, scale):
    return [min(max(ROUND[rounding](place), 0), size - 1) for place in exact_places(rule, size, new_size, scale)]


def ramp(size):
    return np.arange(size, dtype=np.float32)


def resizes(rule, settings, feed, constants):
    """A model of `x`, and of `sizes` or `scales`, with an output for each of the settings."""
    names = ["x", "", "scales"] if "scales" in feed | constants else ["x", "", "", "sizes"]
    if rule == "tf_crop_and_resize":
        names[1], constants = "region", {"region": np.float32([0, 1]), **constants}
    nodes = [
        helper.make_node("Resize", names, [f"y{index}"], coordinate_transformation_mode=rule, **attributes)
        for index, attributes in enumerate(settings)
    ]
    inputs = [declare(name, array, [None] if name == "x" else [1]) for name, array in feed.items()]
    return assemble(nodes, inputs, [node.output[0] for node in nodes], constants, 19)


def nearest(rule, feed, **constants):
    return resizes(rule, [{"nearest_mode": rounding} for rounding in ROUNDINGS], feed, constants)


def session_of(model):
    return cliffless.InferenceSession(model.SerializeToString())


def folded(model):
    return [value.constant for value in read(model).graph.outputs]


@every_rule
def test_nearest_by_sizes_is_exact_on_a_free_axis(rule):
    session = session_of(nearest(rule, {"x": ramp(1), "sizes": np.int64([1])}))
    # A crop's ends are floats, so its places are too. They are exact only while float32 holds the sizes' product.
    long_axis = (1080, 333) if rule == "tf_crop_and_resize" else (16000, 4410)
    for size, new_size in [*PAIRS, *itertools.product(range(14, 41, 6), range(8, 41)), long_axis]:
        results = session.run(None, {"x": ramp(size), "sizes": np.int64([new_size])})
        expected = [exact_nearest(rule, each, size, new_size, Fraction(new_size, size)) for each in ROUNDINGS]
        assert [result.tolist() for result in results] == expected, (size, new_size)


@every_rule
def test_nearest_by_sizes_is_exact_on_a_fixed_axis(rule):
    for size, new_size in PAIRS:
        results = folded(nearest(rule, {}, x=ramp(size), sizes=np.int64([new_size])))
        expected = [exact_nearest(rule, each, size, new_size, Fraction(new_size, size)) for each in ROUNDINGS]
        assert [result.tolist() for result in results] == expected, (size, new_size)


@pytest.mark.parametrize("rule", ["half_pixel", "asymmetric"])
def test_nearest_from_a_free_axis_to_a_fixed_size_is_exact(rule):
    session = session_of(nearest(rule, {"x": ramp(1)}, sizes=np.int64([49])))  # 49 * (1 / 49) is less than 1
    for size in range(1, 100):
        expected = [exact_nearest(rule, each, size, 49, Fraction(49, size)) for each in ROUNDINGS]
        assert [result.tolist() for result in session.run(None, {"x": ramp(size)})] == expected, size


@every_rule
def test_nearest_by_a_scale_that_a_float_holds_is_exact(rule):
    session = session_of(nearest(rule, {"x": ramp(1), "scales": np.float32([1])}))
    for size, scale in itertools.product([4, 9, 22], [0.375, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 7]):
        feed = {"x": ramp(size), "scales": np.float32([scale])}
        expected = [exact_nearest(rule, each, size, int(size * scale), Fraction(scale)) for each in ROUNDINGS]
        assert [result.tolist() for result in session.run(None, feed)] == expected, (size, scale)
        assert [result.tolist() for result in folded(nearest(rule, {}, **feed))] == expected, (size, scale)


@pytest.mark.parametrize("rule", [rule for rule in COORDINATES if rule != "half_pixel_symmetric"])
def test_nearest_by_a_rounded_scale_takes_the_elements_that_onnxruntime_takes(rule):
    model = nearest(rule, {"x": ramp(1), "scales": np.float32([1])})
    ours, theirs = session_of(model), peer_session(model)
    for size, seventieths in itertools.product([20, 200], [*range(7, 70), *range(75, 250)]):
        feed = {"x": ramp(size), "scales": np.float32([seventieths / 70])}
        np.testing.assert_array_equal(ours.run(None, feed), theirs.run(None, feed), str(feed["scales"]))


def exact_blend(mode, x, place):
    def weight(distance):
        if mode == "linear":
            return max(1 - distance, 0)
        a = Fraction(-3, 4)
        if distance <= 1:
            return (a + 2) * distance**3 - (a + 3) * distance**2 + 1
        return a * (distance - 1) * (distance - 2) ** 2

    taps = range(math.floor(place) - 1, math.floor(place) + 3)
    return sum(float(weight(abs(tap - place))) * x[min(max(tap, 0), len(x) - 1)] for tap in taps)


@every_rule
def test_linear_and_cubic_follow_the_exact_places(rule):
    modes = "linear", "cubic"
    session = session_of(resizes(rule, [{"mode": mode} for mode in modes], {"x": ramp(1), "sizes": np.int64([1])}, {}))
    for size, new_size in PAIRS:
        x, places = floats(size), exact_places(rule, size, new_size, Fraction(new_size, size))
        expected = [[exact_blend(mode, x, place) for place in places] for mode in modes]
        np.testing.assert_allclose(session.run(None, {"x": x, "sizes": np.int64([new_size])}), expected, atol=3e-5)


@pytest.mark.parametrize("attributes", [{"mode": "linear"}, {"nearest_mode": "floor"}], ids=str)
def test_a_crop_up_to_the_edge_ends_on_the_last_element(attributes):
    rule = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": -1.0}
    model, _ = single("Resize", ramp(1), np.float32([0, 1]), None, [7], fed=(0, 1), **rule, **attributes)
    session = session_of(model)
    for size, tenths in itertools.product(range(2, 60), range(1, 10)):
        assert session.run(None, {"in0": ramp(size), "in1": np.float32([tenths / 10, 1])})[0][-1] == size - 1


@pytest.mark.parametrize(("policy", "choose"), [("not_larger", min), ("not_smaller", max)])
def test_keeping_the_aspect_ratio_is_exact(policy, choose):
    model, _ = single("Resize", floats(1, 1), None, None, [13, 7], keep_aspect_ratio_policy=policy)
    session = session_of(model)
    for shape in itertools.product(range(2, 30), repeat=2):
        x = ramp(math.prod(shape)).reshape(shape)
        scale = choose(Fraction(13, shape[0]), Fraction(7, shape[1]))
        new_shape = [math.floor(size * scale + HALF) for size in shape]
        taken = [exact_nearest("half_pixel", "round_prefer_floor", *pair, scale) for pair in zip(shape, new_shape)]
        np.testing.assert_array_equal(session.run(None, {"in0": x})[0], x[np.ix_(*taken)], str(shape))


@pytest.mark.parametrize("scale", [0.75, 1.5])
def test_an_early_resize_rounds_up_only_when_it_shrinks(scale):
    (result,) = run(*single("Resize", ramp(12), np.float32([scale]), opset=10))
    rounding = "ceil" if scale < 1 else "floor"
    assert result.tolist() == exact_nearest("asymmetric", rounding, 12, int(12 * scale), Fraction(scale))


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ([np.float32([2, 3])], {}),
        ([np.float32([2, 2])], {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}),
        ([None, [8, 18]], {}),
        ([None, [8, 100]], {"keep_aspect_ratio_policy": "not_larger"}),
    ],
)
def test_plain_upsampling_is_a_repetition_and_gathers_nothing(inputs, attributes):
    model, _ = single("Resize", floats(4, 6), None, *inputs, **attributes)
    model.graph.input[0].CopyFrom(declare("in0", floats(4, 6), [4, 6]))
    assert {type(node.primitive) for node in read(model).graph.nodes} == {p.Reshape, p.Broadcast}
