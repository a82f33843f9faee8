"""Seeded classifiers in other forms: quantised to int8, and MobileNetV2 as a TFLite file."""

from types import SimpleNamespace

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from onnxruntime import quantization

from cliffless import zoo

# (expansion, channels, blocks, the first block's stride)
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
KINDS = ["CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "MEAN"]


def write_quantized(name, file):
    """QDQ with int8 weights by channel, calibrated on noise by ONNX Runtime's quantiser."""
    feeds = iter([{"input": np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}])
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(zoo.build(name), file, reader, per_channel=True, activation_type=unsigned)


def write_tflite(file):
    """Channels last, with SAME padding and fused activations."""
    random, graph = np.random.default_rng(0), schema.SubGraphT(tensors=[], operators=[])
    codes = [getattr(schema.BuiltinOperator, kind) for kind in KINDS]
    operators = [schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code) for code in codes]
    model = schema.ModelT(version=3, subgraphs=[graph], buffers=[schema.BufferT()], operatorCodes=operators)

    def tensor(shape, data=None, dtype=np.float32):
        kind = schema.TensorType.FLOAT32 if dtype is np.float32 else schema.TensorType.INT32
        graph.tensors.append(schema.TensorT(shape=list(shape), name=f"tensor{len(graph.tensors)}", type=kind))
        if data is not None:
            graph.tensors[-1].buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(data=np.asarray(data, dtype).ravel().view(np.uint8)))
        return len(graph.tensors) - 1

    def operator(kind, inputs, shape, options):
        output, tag = tensor(shape), getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        graph.operators.append(schema.OperatorT(KINDS.index(kind), inputs, [output], tag, options))
        return output

    def convolve(x, outputs, size=1, stride=1, depthwise=False, clips=True):
        _, side, _, channels = graph.tensors[x].shape
        shape = (1, size, size, outputs) if depthwise else (outputs, size, size, channels)
        weights = tensor(
            shape, random.standard_normal(shape) * (1.4 if clips else 0.7) / np.sqrt(np.prod(shape) / outputs)
        )
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=1) if depthwise else schema.Conv2DOptionsT()
        options.strideW = options.strideH = stride
        options.fusedActivationFunction = schema.ActivationFunctionType.RELU6 if clips else 0
        inputs = [x, weights, tensor([outputs], random.standard_normal(outputs) * 0.1)]
        return operator(KINDS[depthwise], inputs, [1, side // stride, side // stride, outputs], options)

    x = convolve(tensor([1, 224, 224, 3]), 32, 3, 2)
    for expansion, outputs, blocks, first_stride in STAGES:
        for index in range(blocks):
            wide = graph.tensors[x].shape[3] * expansion
            y = convolve(convolve(x, wide) if expansion > 1 else x, wide, 3, 1 if index else first_stride, True)
            y = convolve(y, outputs, clips=False)
            x = operator("ADD", [x, y], graph.tensors[y].shape, schema.AddOptionsT()) if index else y
    x = operator(
        "MEAN", [convolve(x, 1280), tensor([2], [1, 2], np.int32)], [1, 1, 1, 1280], schema.ReducerOptionsT(True)
    )
    graph.inputs, graph.outputs = [0], [convolve(x, 1001, clips=False)]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    file.write_bytes(builder.Output())
