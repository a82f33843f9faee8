"""A small builder of convolutional ONNX graphs, in the operators that their usual exporters write."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto, helper, numpy_helper


class Net:
    """An ONNX graph under construction that knows each tensor's channel count."""

    def __init__(self, opset: int, batch_norm: bool = False) -> None:
        self.opset, self.batch_norm = opset, batch_norm
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.channels = {"input": 3}

    def const(self, value: npt.ArrayLike, dtype: npt.DTypeLike = np.float32) -> str:
        name = f"const_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def ints(self, *values: int) -> str:
        return self.const(values, np.int64)

    def op(self, kind: str, *inputs: str, channels: int = 0, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        self.channels[name] = channels or self.channels.get(inputs[0], 0)
        return name

    def conv(
        self,
        x: str,
        out: int,
        size: int = 1,
        stride: int = 1,
        groups: int = 1,
        act: str | None = None,
        gain: float = 1.0,
        pads: list[int] | None = None,
    ) -> str:
        """Add a convolution. `gain` is chosen per network so that values neither vanish nor explode."""
        fan = self.channels[x] // groups
        weights = self.rng.standard_normal((out, fan, size, size)) * gain / np.sqrt(fan * size * size)
        bias = self.const(self.rng.standard_normal(out) * 0.1)
        separate = self.batch_norm and act is not None
        inputs = [x, self.const(weights)] + ([] if separate else [bias])
        window: dict[str, Any] = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": pads or [size // 2] * 4}
        y = self.op("Conv", *inputs, channels=out, group=groups, **window)
        if separate:
            scale, variance = (self.const(self.rng.uniform(0.8, 1.2, out)) for _ in range(2))
            y = self.op("BatchNormalization", y, scale, bias, self.const(np.zeros(out)), variance, epsilon=1e-3)
        return self.activate(y, act)

    def activate(self, x: str, act: str | None) -> str:
        match act:
            case "relu":
                return self.op("Relu", x)
            case "relu6":
                return self.op("Clip", x, self.const(0), self.const(6))
            case "leaky":
                return self.op("LeakyRelu", x, alpha=0.1)
            case "silu":
                return self.op("Mul", x, self.op("Sigmoid", x))
            case "mish":
                softplus = self.op("Log", self.op("Add", self.op("Exp", x), self.const(1)))
                return self.op("Mul", x, self.op("Tanh", softplus))
        return x

    def concat(self, *parts: str) -> str:
        return self.op("Concat", *parts, axis=1, channels=sum(self.channels[part] for part in parts))

    def max_pool(self, x: str, size: int, stride: int = 1) -> str:
        return self.op("MaxPool", x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[(size - 1) // 2] * 4)

    def upsample(self, x: str) -> str:
        inputs = x, self.const([]), self.const([1, 1, 2, 2])
        return self.op(
            "Resize", *inputs, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )

    def dims(self, x: str, start: int, stop: int) -> str:
        return self.op("Slice", self.op("Shape", x), self.ints(start), self.ints(stop))

    def model(
        self, shape: Sequence[int | str], outputs: Sequence[tuple[str, int]], dtype: int = TensorProto.FLOAT
    ) -> onnx.ModelProto:
        """Finish the graph. Each output is a name and a rank."""
        source = helper.make_tensor_value_info("input", dtype, shape)
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * rank) for name, rank in outputs]
        graph = helper.make_graph(self.nodes, "net", [source], results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8)
