"""Writes small TFLite files with LiteRT's schema, and runs them in LiteRT."""

from dataclasses import dataclass, field, replace

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema


@dataclass(eq=False)
class T:
    """A tensor. One with `data` is a constant, unless it is `fed` with that."""

    dtype: object = np.float32
    data: np.ndarray | None = None
    fed: bool = False
    scale: object = None
    zero: object = 0
    axis: int = 0
    signature: tuple | None = None
    fields: dict = field(default_factory=dict)  # set on the schema's record as they are


def noise(shape, dtype=np.float32, low=None, high=None):
    random, dtype = np.random.default_rng(list(shape)), np.dtype(dtype)
    if dtype.kind == "f":
        return random.uniform(-2 if low is None else low, high or 2, shape).astype(dtype)
    least, most = (
        (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize <= 2 else (-9, 9)
    )
    return random.integers(least if low is None else low, high or most + 1, shape).astype(dtype)


def fixed(*shape, dtype=np.float32, low=None, high=None, **fields):
    return T(dtype, noise(shape, dtype, low, high), **fields)


def fed(*shape, **fields):
    return replace(fixed(*shape, **fields), fed=True)


def variable(*shape, dtype=np.float32, **scaling):
    return T(dtype, fields={"isVariable": True, "shape": list(shape)}, **scaling)


def ints(*numbers, is_fed=False):
    return T(np.int32, np.array(numbers, np.int32), is_fed)


def scalar(number, dtype=np.int32):
    return T(dtype, np.array(number, dtype))


@dataclass
class Op:
    kind: str
    inputs: list
    outputs: list
    options: str | bytes | None = None  # the name of a table less "Options", or a custom operator's bytes
    fields: dict = field(default_factory=dict)


def op(kind, inputs, output=None, options=None, **fields):
    outputs = output if isinstance(output, list) else [output if isinstance(output, T) else T(output or np.float32)]
    return Op(kind, inputs, outputs, options, fields)


def _tensor(schema, model, tensor, name):
    record, buffer = schema.TensorT(), schema.BufferT()
    record.name, record.type = name, getattr(schema.TensorType, np.dtype(tensor.dtype).name.upper())
    record.shape, record.shapeSignature = [] if tensor.data is None else list(tensor.data.shape), tensor.signature
    if tensor.data is not None and not tensor.fed:
        buffer.data = np.frombuffer(tensor.data.tobytes(), np.uint8)
    record.buffer = len(model.buffers)
    model.buffers.append(buffer)
    if tensor.scale is not None:
        record.quantization = parameters = schema.QuantizationParametersT()
        parameters.scale, parameters.quantizedDimension = np.atleast_1d(tensor.scale).tolist(), tensor.axis
        parameters.zeroPoint = np.broadcast_to(tensor.zero, len(parameters.scale)).tolist()
    vars(record).update(tensor.fields)
    return record


def _operator(schema, model, each, places):
    code, record = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = getattr(schema.BuiltinOperator, each.kind, schema.BuiltinOperator.CUSTOM)
    code.version = 2 if each.kind == "BROADCAST_TO" else 1  # the only one that LiteRT has no first version of
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    code.customCode = each.kind if code.builtinCode == schema.BuiltinOperator.CUSTOM else None
    record.opcodeIndex = len(model.operatorCodes)
    model.operatorCodes.append(code)
    record.inputs, record.outputs = ([places.get(t, -1) for t in side] for side in (each.inputs, each.outputs))
    if isinstance(each.options, bytes):
        record.customOptions = list(each.options)
    elif each.options:
        name = f"{each.options}Options"
        table = getattr(schema, f"{name}T")()
        assert each.fields.keys() <= vars(table).keys()
        vars(table).update(each.fields)
        if hasattr(schema.BuiltinOptions, name):
            record.builtinOptionsType, record.builtinOptions = getattr(schema.BuiltinOptions, name), table
        else:
            record.builtinOptions2Type, record.builtinOptions2 = getattr(schema.BuiltinOptions2, name), table
    return record


def inputs_of(operators):
    return list(dict.fromkeys(tensor for each in operators for tensor in each.inputs if tensor and tensor.fed))


def records(*subgraphs, signatures=(), schema=schema):
    """A subgraph is a list of operators, whose last one gives the outputs, or (operators, inputs, outputs)."""
    model = schema.ModelT()
    vars(model).update(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()], signatureDefs=[])
    for each in subgraphs:
        operators, inputs, outputs = each if isinstance(each, tuple) else (each, inputs_of(each), each[-1].outputs)
        tensors = dict.fromkeys([*inputs, *(t for o in operators for t in (*o.inputs, *o.outputs) if t)])
        places = {tensor: index for index, tensor in enumerate(tensors)}
        subgraph = schema.SubGraphT()
        subgraph.inputs, subgraph.outputs = ([places[t] for t in side] for side in (inputs, outputs))
        subgraph.tensors = [_tensor(schema, model, tensor, f"t{index}") for tensor, index in places.items()]
        subgraph.operators = [_operator(schema, model, operator, places) for operator in operators]
        model.subgraphs.append(subgraph)
    for index, key in enumerate(signatures):
        sides = zip("xy", (model.subgraphs[index].inputs, model.subgraphs[index].outputs))
        named = [[schema.TensorMapT(f"{prefix}{n}", place) for n, place in enumerate(side)] for prefix, side in sides]
        model.signatureDefs.append(schema.SignatureDefT(*named, signatureKey=key, subgraphIndex=index))
    return model


def packed(model, identifier=b"TFL3"):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=identifier)
    return bytes(builder.Output())


def write(*subgraphs, signatures=()):
    return packed(records(*subgraphs, signatures=signatures))


def reference(data, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
    resolver = litert.OpResolverType[kernels]
    return litert.Interpreter(model_content=data, experimental_op_resolver_type=resolver, num_threads=1)


def invoke(interpreter, arrays):
    """The outputs of either engine's `Interpreter`."""
    for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
        if tuple(details["shape"]) != array.shape:
            interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), arrays):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
