"""Llama-style decoders with seeded 4-bit weights, in the operators that onnxruntime-genai's builder writes."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from cliffless.zoo.net import Net

MOST_TOKENS = 8192


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    heads: int
    key_heads: int
    inner: int
    vocabulary: int
    block: int

    @property
    def head_depth(self):
        return self.width // self.heads


DECODERS = {
    "small": Sizes(layers=30, width=576, heads=9, key_heads=3, inner=1536, vocabulary=49152, block=32),
    "wide": Sizes(layers=4, width=2048, heads=16, key_heads=8, inner=8192, vocabulary=32000, block=128),
}


class Decoder(Net):
    def __init__(self, sizes, accuracy_level):
        super().__init__(opset=21)
        self.sizes = sizes
        self.accuracy_level = accuracy_level
        self.token_bytes = 0  # of the weights that every token reads
        self.inputs = [_port("input_ids", TensorProto.INT64, "new"), _port("attention_mask", TensorProto.INT64, "all")]
        self.outputs = [_port("logits", TensorProto.FLOAT, "new", sizes.vocabulary)]
        self._build()

    def _build(self):
        sizes = self.sizes
        positions = self._positions()
        stream = self.op("Gather", self.const(self.rng.standard_normal((sizes.vocabulary, sizes.width))), "input_ids")
        x = self.op("SimplifiedLayerNormalization", stream, self.const(np.ones(sizes.width)), axis=-1)
        for layer in range(sizes.layers):
            x, stream = self._add_and_normalize(stream, self._attention(x, layer, positions))
            x, stream = self._add_and_normalize(stream, self._feed_forward(x))
        self._product(x, sizes.width, sizes.vocabulary, "logits")

    def _microsoft(self, kind, inputs, outputs, **attributes):
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, outputs, name, domain="com.microsoft", **attributes))

    def _positions(self):
        """The last inputs of each attention: the lengths, and the rotary embedding's tables."""
        counts = self.op("ReduceSum", "attention_mask", self.ints(1), keepdims=0)
        last = self.op("Sub", counts, self.ints(1))
        total = self.op("Gather", self.op("Shape", "attention_mask"), self.const(1, np.int64))
        depth = self.sizes.head_depth
        angles = np.outer(np.arange(MOST_TOKENS), 1e5 ** (-np.arange(0, depth, 2) / depth))
        lengths = [self.op("Cast", length, to=TensorProto.INT32) for length in (last, total)]
        return [*lengths, self.const(np.cos(angles)), self.const(np.sin(angles))]

    def _product(self, x, depth, columns, name=None):
        block = self.sizes.block
        name = name or f"product_{len(self.nodes)}"
        low, high = self.rng.integers(1, 16, (2, columns, depth // block, block // 2), np.uint8)
        scales = self.rng.uniform(0.1, 0.3, columns * depth // block).astype(np.float32) / depth**0.5
        self.token_bytes += low.nbytes + scales.nbytes
        inputs = [x, self.const(low | high << 4, np.uint8), self.const(scales)]
        coding = {"bits": 4, "block_size": block, "accuracy_level": self.accuracy_level}
        self._microsoft("MatMulNBits", inputs, [name], K=depth, N=columns, **coding)
        return name

    def _attention(self, x, layer, positions):
        sizes = self.sizes
        pasts = [f"past_key_values.{layer}.{part}" for part in ("key", "value")]
        presents = [f"present.{layer}.{part}" for part in ("key", "value")]
        self.inputs += [_port(name, TensorProto.FLOAT, sizes.key_heads, "past", sizes.head_depth) for name in pasts]
        self.outputs += [_port(name, TensorProto.FLOAT, sizes.key_heads, "all", sizes.head_depth) for name in presents]
        packed = self._product(x, sizes.width, (sizes.heads + 2 * sizes.key_heads) * sizes.head_depth)
        mixed = f"mixed_{layer}"
        heads = {"num_heads": sizes.heads, "kv_num_heads": sizes.key_heads, "do_rotary": 1}
        self._microsoft("GroupQueryAttention", [packed, "", "", *pasts, *positions], [mixed, *presents], **heads)
        return self._product(mixed, sizes.width, sizes.width)

    def _feed_forward(self, x):
        sizes = self.sizes
        gate = self.activate(self._product(x, sizes.width, sizes.inner), "silu")
        return self._product(self.op("Mul", gate, self._product(x, sizes.width, sizes.inner)), sizes.inner, sizes.width)

    def _add_and_normalize(self, stream, update):
        total = f"sum_{len(self.nodes)}"
        normalized = f"normalized_{len(self.nodes)}"
        inputs = [stream, update, self.const(np.ones(self.sizes.width))]
        self._microsoft("SkipSimplifiedLayerNormalization", inputs, [normalized, "", "", total], epsilon=1e-5)
        return normalized, total

    def save(self, file):
        graph = helper.make_graph(self.nodes, "decoder", self.inputs, self.outputs, self.weights)
        versions = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=10)
        onnx.save(model, file, save_as_external_data=True, location=f"{file.name}.data")


def _port(name, element, *axes):
    return helper.make_tensor_value_info(name, element, ["batch", *axes])
