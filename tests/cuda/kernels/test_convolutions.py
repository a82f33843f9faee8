import pytest

from cliffless.cuda.targets import Arithmetic
from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, tensor, weights, window
from tests.cuda.harness import OnGpu

pytestmark = pytest.mark.usefixtures("gpu")
LAYERS = {  # channels, outputs, groups, window and kernel
    "picture": (3, 10, 1, window(7, stride=2), "convolution"),
    "ragged": (33, 70, 1, window(3), "convolution"),
    "dilated": (16, 8, 1, window((2, 3), stride=(2, 1), dilation=2, before=(0, 3), after=(2, 1)), "convolution"),
    "strided point": (64, 8, 1, window(1, stride=2), "convolution"),
    "pointwise": (20, 24, 1, window(1), "matmul"),
    "grouped": (48, 30, 3, window(3), "convolution"),
    "groups of 8": (16, 16, 2, window(3), "convolution"),
    "depthwise": (12, 12, 12, window(3, stride=2), "depthwise"),
    "multiplier": (3, 6, 3, window(5), "depthwise"),
    "narrow groups": (8, 6, 2, window((1, 3)), "depthwise"),
}


@pytest.mark.parametrize("arithmetic", [Arithmetic.TF32, Arithmetic.FLOAT16])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_with_an_epilogue_is_one_launch_at_any_size(layer, arithmetic):
    channels, outputs, groups, moves, kernel = LAYERS[layer]
    b = Builder()
    x = tensor(BATCH, HEIGHT, WIDTH, channels)
    sums = b.convolve(x, weights(*moves.size, channels // groups, outputs), moves, groups)
    compiled = OnGpu(b, [x], b.map("max", b.add(sums, weights(outputs)), 0), arithmetic=arithmetic)
    assert [name.split("_")[0] for name in compiled.taken()] == [kernel]
    for batch, height, width in (1, 1, 1), (2, 5, 7):
        compiled.check({BATCH: batch, HEIGHT: height, WIDTH: width})


@pytest.mark.parametrize("groups", [1, 2, 16])
def test_fed_weights_on_a_channels_first_image_of_one_axis(groups):
    b = Builder()
    x, fed = tensor(2, 16, WIDTH), tensor(16, 16 // groups, 3)
    result = b.convolve(b.transpose(x, (0, 2, 1)), b.transpose(fed, (2, 1, 0)), window((3,), stride=2), groups)
    OnGpu(b, [x, fed], b.transpose(result, (0, 2, 1))).check({WIDTH: 11})


def test_layers_write_into_their_concatenation():
    b = Builder()
    x = tensor(1, HEIGHT, 6, 16)
    parts = [b.convolve(x, weights(size, size, 16, 5 + size), window(size)) for size in (1, 3)]
    compiled = OnGpu(b, [x], b.concat(parts, 3))
    assert len(compiled.taken()) == 2
    compiled.check({HEIGHT: 3})


def test_a_transposed_convolution():
    b = Builder()
    x = tensor(1, HEIGHT, WIDTH, 16)
    result = b.convolve_transposed(x, weights(3, 3, 16, 4), window(3, stride=2, before=1, after=0))
    OnGpu(b, [x], b.add(result, weights(4))).check({HEIGHT: 3, WIDTH: 4})


def test_layers_of_different_channels_share_a_kernel():
    b = Builder()
    y = x = tensor(1, HEIGHT, WIDTH, 64)
    for outputs in 128, 192, 64, 256:
        y = b.convolve(y, weights(3, 3, y.shape[-1], outputs), window(3))
    steps = OnGpu(b, [x], y, arithmetic=Arithmetic.FLOAT32).compilation.program.steps
    assert (len(steps), len({step["symbol"] for step in steps})) == (4, 1)
