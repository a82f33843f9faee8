"""Seeded networks from other families than the built-in ones, to check that the lead is general."""

import numpy as np

from cliffless.zoo.net import Net


def _classify(n, x, shape):
    x = n.op("Flatten", n.conv(n.op("GlobalAveragePool", x), 100))
    return n.model(shape, [(x, 2)])


def _gate(n, x):
    squeezed = n.conv(n.op("GlobalAveragePool", x), n.channels[x] // 24 + 4, act="silu")
    return n.op("Mul", x, n.op("Sigmoid", n.conv(squeezed, n.channels[x])))


def _normalize(n, x):
    count = n.channels[x]
    scale, variance = (n.const(n.rng.uniform(0.8, 1.2, count)) for _ in range(2))
    shift, mean = (n.const(n.rng.standard_normal(count) * 0.1) for _ in range(2))
    return n.op("Relu", n.op("BatchNormalization", x, scale, shift, mean, variance))


def _window(n, x, out, size, dilation=1):
    weights = n.rng.standard_normal((out, n.channels[x], *size)) * np.sqrt(2 / (n.channels[x] * np.prod(size)))
    pads = [side // 2 * dilation for side in size] * 2
    return n.op("Relu", n.op("Conv", x, n.const(weights), channels=out, pads=pads, dilations=[dilation] * len(size)))


def gated(shape):
    """EfficientNet's blocks: 5x5 depthwise filters, gates and SiLU, at odd widths."""
    n = Net(13)
    x = n.conv("input", 30, 3, 2, act="silu", gain=3)
    for out, size, stride, repeats in [(22, 3, 2, 2), (42, 5, 2, 2), (88, 3, 2, 3), (116, 5, 1, 2), (190, 5, 2, 3)]:
        for index in range(repeats):
            wide = n.channels[x] * 6
            y = n.conv(x, wide, act="silu", gain=1.4)
            y = n.conv(_gate(n, n.conv(y, wide, size, 1 if index else stride, wide, "silu", 1.4)), out, gain=2)
            x = n.op("Add", x, y) if index else y
    return _classify(n, x, shape)


def grouped(shape):
    """ResNeXt's blocks, with 32 groups of 4 to 32 channels."""
    n = Net(13)
    x = n.max_pool(n.conv("input", 64, 7, 2, act="relu", gain=1.4), 3, 2)
    for width, first_stride in [(128, 1), (256, 2), (512, 2), (1024, 2)]:
        for index, stride in enumerate([first_stride, 1]):
            y = n.conv(n.conv(x, width, act="relu", gain=1.4), width, 3, stride, 32, "relu", 1.4)
            x = n.op("Relu", n.op("Add", n.conv(y, 2 * width), x if index else n.conv(x, 2 * width, 1, stride)))
    return _classify(n, x, shape)


def shuffled(shape):
    """ShuffleNet V2: halves of 58 to 232 channels, interleaved after each block."""
    n = Net(13)
    x, side = n.max_pool(n.conv("input", 24, 3, 2, act="relu", gain=2), 3, 2), 56
    for half, repeats in [(58, 4), (116, 8), (232, 4)]:
        side //= 2
        for index in range(repeats):
            if index:
                kept, y = (n.op("Slice", x, n.ints(a), n.ints(a + half), n.ints(1), channels=half) for a in (0, half))
            else:
                kept, y = n.conv(n.conv(x, n.channels[x], 3, 2, n.channels[x]), half, act="relu", gain=1.4), x
            y = n.conv(n.conv(y, half, act="relu", gain=1.4), half, 3, 1 if index else 2, half)
            x = n.op("Reshape", n.concat(kept, n.conv(y, half, act="relu", gain=1.4)), n.ints(0, 2, half, side, side))
            x = n.op("Reshape", n.op("Transpose", x, perm=[0, 2, 1, 3, 4]), n.ints(0, 2 * half, side, side))
    return _classify(n, x, shape)


def dense(shape):
    """DenseNet: batch norm before each convolution, and ever longer concatenations."""
    n = Net(13)
    x = n.max_pool(n.conv("input", 64, 7, 2, act="relu", gain=1.4), 3, 2)
    for repeats in (4, 8, 12):
        for _ in range(repeats):
            x = n.concat(x, n.conv(_normalize(n, n.conv(_normalize(n, x), 128, gain=1.4)), 32, 3, gain=1.4))
        x = n.conv(_normalize(n, x), n.channels[x] // 2, gain=1.4)
        x = n.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    return _classify(n, x, shape)


def encoder_decoder(shape):
    """A U-Net with dilated and 1x7 filters at the bottom, and both transposed and bilinear upsampling."""
    n, skips = Net(13), []
    x = n.conv("input", 16, 3, act="relu", gain=2)
    for width in (16, 32, 64):
        skips.append(n.conv(x, width, 3, act="relu", gain=1.4))
        x = n.max_pool(skips[-1], 2, 2)
    branches = [_window(n, x, 64, (3, 3), dilation) for dilation in (2, 6)]
    x = n.concat(*branches, _window(n, _window(n, x, 64, (1, 7)), 64, (7, 1)))
    for skip, size in zip(reversed(skips), (4, 0, 2), strict=True):
        width = n.channels[skip]
        if size:
            weights = n.const(n.rng.standard_normal((n.channels[x], width, size, size)) / np.sqrt(n.channels[x] * size))
            x = n.op("ConvTranspose", x, weights, channels=width, strides=[2, 2], pads=[size // 4] * 4)
        else:
            x = n.op("Resize", x, "", n.const([1, 1, 2, 2]), mode="linear")
        x = n.conv(n.concat(skip, x), width, 3, act="relu", gain=1.4)
    return n.model(shape, [(n.op("Softmax", n.conv(x, 5), axis=1), 4)])


def modern(shape):
    """ConvNeXt: 7x7 depthwise filters, then layer norm and GELU between transposes."""
    n = Net(20)
    x = n.conv("input", 48, 4, 4, pads=[0] * 4, gain=2)
    for width, repeats in [(48, 2), (96, 2), (192, 4), (384, 2)]:
        x = x if n.channels[x] == width else n.conv(x, width, 2, 2, pads=[0] * 4)
        for _ in range(repeats):
            y = n.op("Transpose", n.conv(x, width, 7, 1, width), perm=[0, 2, 3, 1])
            y = n.op("LayerNormalization", y, n.const(n.rng.uniform(0.8, 1.2, width)), n.const(np.full(width, 0.1)))
            y = n.op("Gelu", n.op("MatMul", y, n.const(n.rng.standard_normal((width, 4 * width)) / np.sqrt(width))))
            y = n.op("MatMul", y, n.const(n.rng.standard_normal((4 * width, width)) / np.sqrt(16 * width)))
            x = n.op("Add", x, n.op("Transpose", y, perm=[0, 3, 1, 2]))
    return _classify(n, x, shape)


def stylised(shape):
    """Style transfer: reflected borders, instance norm, and 9x9 filters to and from three channels."""
    n = Net(13)

    def layer(x, out, size, stride=1, last=False):
        x = n.op("Pad", x, n.ints(*[0, 0, size // 2, size // 2] * 2), mode="reflect")
        x = n.conv(x, out, size, stride, pads=[0] * 4)
        if last:
            return x
        return n.op("Relu", n.op("InstanceNormalization", x, n.const(np.ones(out)), n.const(np.full(out, 0.1))))

    x = layer(layer(layer("input", 16, 9), 32, 3, 2), 64, 3, 2)
    for _ in range(3):
        x = n.op("Add", x, layer(layer(x, 64, 3), 64, 3))
    return n.model(shape, [(layer(layer(n.upsample(layer(n.upsample(x), 32, 3)), 16, 3), 3, 9, last=True), 4)])


def atrous(shape):
    """DeepLab V3: dilated residual blocks, then a pyramid of dilations on a map of an eighth of the size."""
    n = Net(13)
    x = n.conv(n.max_pool(n.conv("input", 32, 3, 2, act="relu", gain=2), 3, 2), 128, 3, 2, act="relu", gain=1.4)
    for dilation in (2, 2, 4):
        x = n.op("Add", x, n.conv(_window(n, x, 128, (3, 3), dilation), 128))
    x = n.concat(n.conv(x, 128, act="relu"), *(_window(n, x, 128, (3, 3), dilation) for dilation in (6, 12, 18)))
    x = n.op("Resize", n.conv(n.conv(x, 128, act="relu"), 21), "", n.const([1, 1, 8, 8]), mode="linear")
    return n.model(shape, [(x, 4)])


def vocoder(shape):
    """HiFi-GAN: a signal is upsampled in stages, each with long dilated filters, and ends in one channel."""
    n = Net(13)
    n.channels["input"] = shape[1]
    x = _window(n, "input", 128, (7,))
    for width, factor in [(64, 8), (32, 8), (16, 4)]:
        weights = n.const(n.rng.standard_normal((n.channels[x], width, 2 * factor)) / np.sqrt(8 * n.channels[x]))
        x = n.op("ConvTranspose", x, weights, channels=width, strides=[factor], pads=[factor // 2] * 2)
        for size, dilation in [(3, 1), (7, 3), (11, 5)]:
            x = n.op("Add", x, _window(n, x, width, (size,), dilation))
    return n.model(shape, [(n.op("Tanh", _window(n, x, 1, (7,))), 3)])


ANY = ("batch", 3, "height", "width")
# name: (builder, declared shape, the shape that is timed)
FAMILIES = {
    "gated": (gated, ANY, (1, 3, 200, 264)),
    "gated, batch 4": (gated, ANY, (4, 3, 160, 160)),
    "grouped": (grouped, (1, 3, 224, 224), (1, 3, 224, 224)),
    "shuffled": (shuffled, (1, 3, 224, 224), (1, 3, 224, 224)),
    "dense": (dense, (1, 3, 224, 224), (1, 3, 224, 224)),
    "encoder-decoder": (encoder_decoder, ANY, (1, 3, 192, 328)),
    "modern": (modern, (2, 3, 224, 224), (2, 3, 224, 224)),
    "stylised": (stylised, (1, 3, 224, 224), (1, 3, 224, 224)),
    "atrous": (atrous, ANY, (1, 3, 320, 320)),
    "vocoder": (vocoder, ("batch", 80, "frames"), (1, 80, 100)),
}
