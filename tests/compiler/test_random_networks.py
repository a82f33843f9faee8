"""Random convolutional networks, large enough to reach every convolution kernel, against ONNX Runtime.

`RANDOM_NETWORKS=300 pytest tests/compiler/test_random_networks.py` runs more of them.
"""

import os

import numpy as np
import onnxruntime
import pytest

import cliffless
from cliffless.zoo.net import Net

WIDTHS = [1, 3, 8, 12, 16, 24, 33, 48, 64, 100]


class RandomNet(Net):
    def __init__(self, seed):
        super().__init__(13)
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def filter(self, x, out=None, stride=1, groups=1, size=None):
        size, act = size or self.pick(1, 1, 3, 3, 5), self.pick(None, "relu", "relu6", "leaky", "silu", "mish")
        return self.conv(x, out or self.pick(*WIDTHS), size, stride, groups, act)

    def odd_window(self, x):
        size, out = [self.pick(1, 1, 2, 3, 4, 7, 11) for _ in range(2)], self.pick(*WIDTHS)
        weights = self.rng.standard_normal((out, self.channels[x], *size)) / np.sqrt(self.channels[x] * np.prod(size))
        moves = {"strides": [self.pick(1, 1, 2, 3) for _ in range(2)]}
        if self.pick(True, False):
            return self.op("Conv", x, self.const(weights), channels=out, auto_pad="SAME_LOWER", **moves)
        dilation = self.pick(1, 1, 2, 9)
        pads = [(side - 1) * dilation + self.pick(0, 1) for side in size] + [self.pick(0, 2), self.pick(0, 1)]
        return self.op("Conv", x, self.const(weights), channels=out, pads=pads, dilations=[dilation] * 2, **moves)

    def separable(self, x):
        wide = self.filter(x, self.pick(32, 72, 100), size=1) if self.pick(True, False) else x
        stride, width = self.pick(1, 1, 2), self.channels[wide]
        y = self.filter(wide, width, stride, width, self.pick(3, 5))
        if self.pick(True, False):
            return self.pick(lambda y: y, self.halved)(y)
        y = self.filter(y, self.channels[x], size=1)
        return self.op("Add", x, y) if stride == 1 else y

    def halved(self, x):
        return self.op(self.pick("MaxPool", "AveragePool"), x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)

    def heads(self, x):
        size = self.pick(1, 3)
        return self.concat(*(self.filter(x, self.pick(1, 2, 4, 10), size=size) for _ in range(3)))

    def excited(self, x):
        wide = self.conv(x, self.pick(48, 100), 1, 1, 1, None)
        return self.op("Mul", wide, self.op("Sigmoid", self.op("GlobalAveragePool", wide)))

    def grouped(self, x):
        groups, each = self.pick(2, 3, 8), self.pick(2, 4, 8, 12, 16, 24)
        return self.filter(self.filter(x, groups * each), groups * each, self.pick(1, 2), groups)

    def part(self, x):
        start = int(self.rng.integers(self.channels[x]))
        return self.op("Slice", x, self.ints(start), self.ints(999), self.ints(1), channels=self.channels[x] - start)

    def transposed(self, x):
        out, size = self.pick(*WIDTHS[:5]), self.pick(2, 3, 4)
        weights = self.const(self.rng.standard_normal((self.channels[x], out, size, size)) / np.sqrt(self.channels[x]))
        return self.op("Relu", self.op("ConvTranspose", self.max_pool(x, 3, 2), weights, channels=out, strides=[2, 2]))

    def block(self, x):
        return self.pick(
            self.filter,
            self.odd_window,
            self.separable,
            self.separable,
            self.grouped,
            self.heads,
            self.excited,
            self.transposed,
            lambda x: self.filter(x, stride=2),
            lambda x: self.op("Add", self.filter(self.filter(x), self.channels[x]), x),
            lambda x: self.concat(*self.rng.permutation([x, self.filter(x), self.filter(self.part(x))])),
            lambda x: self.concat(self.max_pool(x, 5), x, self.max_pool(x, 9)),
            lambda x: self.op(
                "Mul", x, self.op("Sigmoid", self.conv(self.op("GlobalAveragePool", x), self.channels[x]))
            ),
            lambda x: self.upsample(self.op("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)),
        )(x)


@pytest.mark.parametrize("seed", range(27, 27 + int(os.environ.get("RANDOM_NETWORKS", 6))))
def test_agrees_at_any_size_and_for_any_thread_count(seed):
    net = RandomNet(seed)
    values = [net.filter("input")]
    for _ in range(4):
        values.append(net.block(values[-1]))
    outputs = dict.fromkeys([values[-1], net.pick(*values)])
    shapes = [(net.pick(1, 1, 2), 3, *map(int, net.rng.integers(1, limit, 2))) for limit in (90, 6, 40)]
    dynamic = net.pick(True, True, False)
    model = net.model(("n", 3, "h", "w") if dynamic else shapes[0], [(name, 4) for name in outputs]).SerializeToString()
    sessions = []
    for module, threads in (onnxruntime, 1), (cliffless, 1), (cliffless, 2):
        options = module.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_DISABLE_ALL
        sessions.append(module.InferenceSession(model, options))
    for shape in shapes if dynamic else shapes[:1]:
        feed = {"input": net.rng.standard_normal(shape, np.float32)}
        for expected, alone, shared in zip(*(session.run(None, feed) for session in sessions), strict=True):
            assert alone.shape == expected.shape
            np.testing.assert_allclose(alone, expected, rtol=0, atol=3e-5 * max(np.abs(expected).max(), 1))
            np.testing.assert_array_equal(shared, alone)
