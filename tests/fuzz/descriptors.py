"""Mutates convolution descriptors, and runs those that are accepted against the definition of a convolution."""

import itertools
import math
import random
import sys

import numpy as np
import onnx

import cliffless
from cliffless.measure.inputs import descriptor, feeds
from cliffless.measure.inputs.models import resolve_model
from tests.formats.onnx.support import assert_close
from tests.fuzz import driver
from tests.fuzz.typing_errors import mistyped

DESCRIPTORS = [
    "mb1_ic8oc16_ih9kh3ph1",
    "mb1_ic32oc32_ih12oh12kh3sh1dh0ph1_iw9ow9kw3sw1dw0pw1",
    'ic3ih16oc8oh8kh7sh2n"net:conv1*3"',
    "g8mb1_ic8oc8_ih9oh5kh3sh2dh0ph1_iw8ow4kw3sw2dw0pw0",
    "g2mb2ic4oc6_ih10kh3dh1ph2_iw6kw1",
    "mb1_ic20oc9_ih3oh3kh1sh1dh0ph0",
    "ic2oc5_iw17ow8kw3sw2dw0pw0",
    "mb1ic2oc3_id4od4kd3pd1",
    "mb1ic2oc3_id4kd2sd2_ih5oh5kh3ph1_iw3kw1dw0",
]
FIELDS = [f"{field}{axis}{size}" for field in "ioksdp" for axis in "dhw" for size in (1, 2, -1)] + ["g2", "n", "mb"]
MOST_PRODUCTS = 2**22  # the plain sum below is slow


def convolve(layer, x, weights, bias):
    """Output `o` reads the input at `o * stride - pad + tap * (dilation + 1)`, and zero where that is outside."""
    axes = layer.axes
    result = np.zeros((layer.batch, layer.groups, layer.filters // layer.groups, *(axis.output for axis in axes)))
    for taps in itertools.product(*(range(axis.kernel) for axis in axes)):
        window = x.astype(float)
        for index, (axis, tap) in enumerate(zip(axes, taps), 2):
            places = np.arange(axis.output) * axis.stride - axis.pad + tap * (axis.dilation + 1)
            inside = ((places >= 0) & (places < axis.size)).reshape(-1, *[1] * (x.ndim - index - 1))
            window = window.take(places, index, mode="clip") * inside
        grouped = weights[(..., *taps)].reshape(layer.groups, -1, weights.shape[1])
        result += np.einsum(
            "gfc,bgc...->bgf...", grouped, window.reshape(layer.batch, layer.groups, -1, *window.shape[2:])
        )
    return result.reshape(layer.batch, layer.filters, *result.shape[3:]) + bias.reshape(-1, *[1] * len(axes))


def attempt(number, enter):
    draw = random.Random(number)
    text = draw.choice(DESCRIPTORS)
    for _ in range(draw.choice([1, 1, 2, 3])):
        text = mistyped(draw, text, FIELDS)
    layer = descriptor.parse(text)
    assert descriptor.parse(str(layer)) == layer
    taps = math.prod(axis.kernel for axis in layer.axes)
    if layer.filters * layer.channels // layer.groups * taps > MOST_PRODUCTS:
        return "only parsed"
    file = resolve_model(f"conv:{text}")
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(file).graph.initializer}
    session = cliffless.InferenceSession(file)
    file.unlink()
    pixels = math.prod(max(axis.size, axis.output) for axis in layer.axes)
    if layer.batch * pixels * max(layer.channels, layer.filters) * taps > MOST_PRODUCTS or taps > 1000:
        return "only loaded"
    [feed] = feeds.make_feeds(feeds.session_inputs(session.get_inputs()))
    enter(driver.RUNNING)
    results = session.run(None, feed)
    enter(driver.ASKING_A_PEER)
    assert_close(results, [convolve(layer, feed["input"], constants["weights"], constants["bias"]).astype(np.float32)])
    return "agreed"


if __name__ == "__main__":
    sys.exit(driver.main(attempt))
