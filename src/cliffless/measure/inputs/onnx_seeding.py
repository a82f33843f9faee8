"""Replaces the learnt weights of an ONNX model with noise."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from cliffless.measure.inputs.seeding import seeded_like

# Their constant operands say what to compute, and are not learnt.
_STRUCTURAL = {"Resize", "Upsample", "Clip", "Range", "Pad", "OneHot", "NonMaxSuppression"}
_INTEGER_BIASES = {"QLinearConv", "DequantizeLinear", "QGemm"}


def seed_weights(graphs: Sequence[onnx.GraphProto]) -> None:
    """Change a graph and its bodies in place. Scalars, sizes and indexes stay, and the nodes' notes go."""
    rng = np.random.default_rng(0)
    nodes = [node for graph in graphs for node in graph.node]
    structural = {name for node in nodes if node.op_type in _STRUCTURAL for name in node.input[1:]}
    biases = {name for node in nodes if node.op_type in _INTEGER_BIASES for name in node.input}
    for node in nodes:
        node.doc_string = ""
        del node.metadata_props[:]
    for name, attribute in _constant_attributes(graphs):
        if len(attribute.floats) > 1 and name not in structural:
            attribute.floats[:] = seeded_like(np.array(attribute.floats), rng).tolist()
    for name, tensor in _constant_tensors(graphs):
        array = numpy_helper.to_array(tensor)
        is_index = array.dtype.kind in "iu" and array.dtype.itemsize > 2 and name not in biases
        is_number = array.dtype.kind not in "bO"
        if array.size > 1 and is_number and not is_index and name not in structural:
            # Types that NumPy lacks, such as bfloat16 and int4, pass through float32.
            noise = seeded_like(array if array.dtype.isbuiltin == 1 else array.astype(np.float32), rng)
            tensor.CopyFrom(numpy_helper.from_array(noise.astype(array.dtype), tensor.name))


def _constant_attributes(graphs: Sequence[onnx.GraphProto]) -> Iterator[tuple[str, onnx.AttributeProto]]:
    for graph in graphs:
        for node in graph.node:
            if node.op_type == "Constant":
                yield from ((node.output[0], attribute) for attribute in node.attribute)


def _constant_tensors(graphs: Sequence[onnx.GraphProto]) -> Iterator[tuple[str, onnx.TensorProto]]:
    yield from ((tensor.name, tensor) for graph in graphs for tensor in graph.initializer)
    yield from ((each.values.name, each.values) for graph in graphs for each in graph.sparse_initializer)
    for name, attribute in _constant_attributes(graphs):
        if attribute.HasField("t"):
            yield name, attribute.t
        elif attribute.HasField("sparse_tensor"):
            yield name, attribute.sparse_tensor.values
