"""The architectures of the built-in networks."""

import numpy as np
import onnx
from onnx import TensorProto

from cliffless.zoo.net import Net

# expansion, output channels, repeats, first stride
MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def mobilenetv2() -> onnx.ModelProto:
    net = Net(13)
    x = net.conv("input", 32, 3, 2, act="relu6", gain=1.4)
    for expand, out, repeats, first_stride in MOBILENET_STAGES:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide, skip = net.channels[x] * expand, stride == 1 and net.channels[x] == out
            y = net.conv(x, wide, act="relu6", gain=1.4) if expand > 1 else x
            y = net.conv(y, wide, 3, stride, groups=wide, act="relu6", gain=1.4)
            y = net.conv(y, out, gain=0.5 if skip else 1.0)
            x = net.op("Add", x, y) if skip else y
    x = net.op("GlobalAveragePool", net.conv(x, 1280, act="relu6", gain=1.4))
    x = net.op("Flatten", net.conv(x, 1001))
    return net.model([1, 3, 224, 224], [(x, 2)])


def resnet50() -> onnx.ModelProto:
    net = Net(13)
    x = net.max_pool(net.conv("input", 64, 7, 2, act="relu", gain=1.4), 3, 2)
    for width, repeats, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for i in range(repeats):
            stride = 1 if i else first_stride
            y = net.conv(net.conv(x, width, act="relu", gain=1.4), width, 3, stride, act="relu", gain=1.4)
            y = net.conv(y, width * 4, gain=0.4)
            x = net.op("Relu", net.op("Add", y, x if i else net.conv(x, width * 4, stride=stride)))
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    w = net.const(net.rng.standard_normal((1000, 2048)) / 45)
    return net.model([1, 3, 224, 224], [(net.op("Gemm", x, w, net.const(np.zeros(1000)), transB=1), 2)])


def yolov4() -> onnx.ModelProto:
    """As converted from TensorFlow: NHWC input, unfolded batch norm, Mish in five operators."""
    net = Net(11, batch_norm=True)

    def mish(x: str, out: int, size: int = 1, stride: int = 1, gain: float = 1.45) -> str:
        return net.conv(x, out, size, stride, act="mish", gain=gain, pads=[1, 1, 0, 0] if stride == 2 else None)

    def leaky(x: str, out: int, size: int = 1, stride: int = 1) -> str:
        return net.conv(x, out, size, stride, act="leaky", gain=1.38, pads=[1, 1, 0, 0] if stride == 2 else None)

    def five(x: str, width: int) -> str:
        for i in range(5):
            x = leaky(x, width * 2, 3) if i % 2 else leaky(x, width)
        return x

    def head(x: str) -> tuple[str, int]:
        y = net.op("Transpose", net.conv(leaky(x, net.channels[x] * 2, 3), 255), perm=[0, 2, 3, 1])
        y = net.op("Reshape", y, net.op("Concat", net.dims(y, 0, 3), net.ints(3, 85), axis=0))
        box = net.op("Slice", y, net.ints(0), net.ints(4), net.ints(4))
        score = net.op("Sigmoid", net.op("Slice", y, net.ints(4), net.ints(85), net.ints(4)))
        return net.op("Concat", box, score, axis=-1), 5

    x, taps = mish(net.op("Transpose", "input", perm=[0, 3, 1, 2], channels=3), 32, 3), []
    for width, repeats in [(64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)]:
        x, half = mish(x, width, 3, 2), max(width // 2, 64)
        route, y = mish(x, half), mish(x, half)
        for _ in range(repeats):
            y = net.op("Add", y, mish(mish(y, width // 2), half, 3, gain=0.5))
        x = mish(net.concat(mish(y, half), route), width)
        taps.append(x)
    x = leaky(leaky(leaky(x, 512), 1024, 3), 512)
    p5 = leaky(leaky(leaky(net.concat(*(net.max_pool(x, size) for size in (13, 9, 5)), x), 512), 1024, 3), 512)
    p4 = five(net.concat(leaky(taps[3], 256), net.upsample(leaky(p5, 256))), 256)
    p3 = five(net.concat(leaky(taps[2], 128), net.upsample(leaky(p4, 128))), 128)
    p4 = five(net.concat(leaky(p3, 256, 3, 2), p4), 256)
    p5 = five(net.concat(leaky(p4, 512, 3, 2), p5), 512)
    return net.model(["batch", "height", "width", 3], [head(p) for p in (p3, p4, p5)])


def yolov7_face() -> onnx.ModelProto:
    """YOLOv7-tiny with a face head (box, score, five landmarks): uint8 input of any size."""
    net = Net(12)

    def cv(x: str, out: int, size: int = 1, stride: int = 1) -> str:
        return net.conv(x, out, size, stride, act="silu", gain=1.64)

    def elan(x: str, width: int) -> str:
        a, b = cv(x, width), cv(x, width)
        c = cv(b, width, 3)
        return cv(net.concat(cv(c, width, 3), c, b, a), width * 2)

    def head(x: str) -> str:
        y = net.conv(cv(x, net.channels[x] * 2, 3), 63)
        y = net.op("Reshape", y, net.op("Concat", net.dims(y, 0, 1), net.ints(3, 21), net.dims(y, 2, 4), axis=0))
        return net.op("Reshape", net.op("Sigmoid", net.op("Transpose", y, perm=[0, 1, 3, 4, 2])), net.ints(0, -1, 21))

    x = net.op("Div", net.op("Cast", "input", to=TensorProto.FLOAT, channels=3), net.const(255))
    x, taps = elan(cv(cv(x, 32, 3, 2), 64, 3, 2), 32), []
    for width in (64, 128, 256):
        x = elan(net.max_pool(x, 2, 2), width)
        taps.append(x)
    a, b = cv(x, 256), cv(x, 256)
    p5 = cv(net.concat(cv(net.concat(*(net.max_pool(b, size) for size in (13, 9, 5)), b), 256), a), 256)
    p4 = elan(net.concat(cv(taps[1], 128), net.upsample(cv(p5, 128))), 64)
    p3 = elan(net.concat(cv(taps[0], 64), net.upsample(cv(p4, 64))), 32)
    p4 = elan(net.concat(cv(p3, 128, 3, 2), p4), 64)
    p5 = elan(net.concat(cv(p4, 256, 3, 2), p5), 128)
    out = net.op("Concat", *(head(p) for p in (p3, p4, p5)), axis=1)
    return net.model(["batch", 3, "height", "width"], [(out, 3)], TensorProto.UINT8)


BUILDERS = {"mobilenetv2": mobilenetv2, "resnet50": resnet50, "yolov4": yolov4, "yolov7-face": yolov7_face}
