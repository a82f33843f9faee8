"""Elementwise maps."""

import numpy as np
from onnx import helper

from benchmarks.survey.cases import family


@family
def arithmetic(case):
    shape = case.axes(case.pick(2, 4), 5e5)
    kind = case.pick("Sub", "Div", "Greater", "Min", "Equal", "Mul")
    dtype = case.pick(np.float32, np.float32, np.float64, np.int32, np.int64)
    left, right = (case.noise(*case.stretched(shape), dtype=dtype) + 1 for _ in range(2))
    case.op(kind, case.input(left), case.input(right))


@family
def where(case):
    shape = case.axes(3, 5e5)
    dtype = case.pick(np.float32, np.float32, np.uint8, np.int64)
    mask = case.input(case.noise(*case.stretched(shape), dtype=bool))
    case.op("Where", mask, *(case.input(case.noise(*each, dtype=dtype)) for each in (shape, case.stretched(shape))))


@family
def mask_logic(case):
    shape = case.axes(3, 1e6)
    masks = [case.input(case.noise(*each, dtype=bool)) for each in (shape, case.stretched(shape))]
    case.op(case.pick("And", "Or", "Xor"), *masks)


@family
def cast(case):
    types = np.float32, np.float32, np.float16, np.float64, np.uint8, np.int8, np.int32, np.int64, np.bool_
    data = case.input(np.abs(case.noise(*case.axes(3, 5e5)) * 20).astype(case.pick(*types)))
    case.op("Cast", data, to=helper.np_dtype_to_tensor_dtype(np.dtype(case.pick(*types))))


@family
def function(case):
    kinds = "Exp", "Log", "Sqrt", "Reciprocal", "Tanh", "Sigmoid", "Sin", "Floor", "Round", "Abs", "Sign", "IsNaN"
    data = np.abs(case.noise(*case.axes(3, 3e5), dtype=case.pick(np.float32, np.float64, np.float64))) + 0.1
    case.op(case.pick(*kinds), case.input(data))


@family
def activation(case):
    kind = case.pick("Elu", "Selu", "Celu", "Softplus", "Softsign", "HardSigmoid", "Gelu", "Shrink", "PRelu", "Clip")
    channels = case.pick(1, 3, 64)
    image = case.image(channels, 3e5 / channels)
    parameters = {"PRelu": [case.noise(channels, 1, 1)], "Clip": [0, 6]}.get(kind, [])
    case.op(kind, image, *(case.constant(each, np.float32) for each in parameters))


@family
def power(case):
    dtype = case.pick(np.float32, np.float32, np.float64, np.int32, np.int64)
    shape = case.axes(3, 2e5)
    base = case.input(np.abs(case.noise(*shape, dtype=dtype)) + 1)
    exponent = np.array(case.pick(2, 3, 1.5, 4), dtype)
    case.op("Pow", base, case.pick(case.constant, case.input)(exponent))
    case.note(f"to the {exponent}")


@family
def integer_arithmetic(case):
    kind = case.pick("Div", "Mod", "BitShift", "BitwiseAnd", "Max", "Mul")
    types = (np.uint8, np.uint32, np.uint64) if kind == "BitShift" else (np.uint8, np.int32, np.int64)
    dtype, shape = case.pick(*types), case.axes(3, 3e5)
    right = case.noise(*case.stretched(shape), dtype=dtype) % 7 + 1
    attributes = {"direction": "LEFT"} if kind == "BitShift" else {}
    case.op(kind, case.input(case.noise(*shape, dtype=dtype)), case.input(right), **attributes)


@family
def quantisation(case):
    shape, axis = case.axes(3, 5e5), case.pick(0, 1, 2)
    dtype = case.pick(np.uint8, np.int8, np.int16)
    each = case.pick((), (shape[axis],))
    parameters = case.constant(np.abs(case.noise(*each)) + 0.05), case.constant(case.noise(*each, dtype=dtype))
    match case.pick("QuantizeLinear", "QuantizeLinear", "DequantizeLinear", "DequantizeLinear", "Dynamic"):
        case "Dynamic":
            case.op("DynamicQuantizeLinear", case.input(case.noise(*shape)), outputs=3)
        case kind:
            data = case.noise(*shape, dtype=np.float32 if kind == "QuantizeLinear" else dtype)
            case.op(kind, case.input(data, fixed=[axis] if each else []), *parameters, axis=axis)
    case.note(f"{np.dtype(dtype)} with scales of shape {each}")
    case.tolerance = 0.02  # a last bit


@family
def one_hot(case):
    *shape, depth = case.axes(3, 5e5)
    indices = case.input(case.random.integers(0, depth, shape))
    values = case.constant([0, 1], case.pick(np.float32, np.int64))
    case.op("OneHot", indices, case.constant(depth), values, axis=case.pick(-1, -1, 1))
    case.note(f"of {depth}")


@family
def triangle(case):
    data = case.input(case.noise(*case.axes(3, 5e5), dtype=case.pick(np.float32, np.int64, np.bool_)))
    case.op("Trilu", data, case.constant(case.pick(0, 1)), upper=case.pick(0, 1))


@family
def generated(case):
    shape = case.axes(2, 5e5)
    match case.pick("ConstantOfShape", "Range", "EyeLike"):
        case "ConstantOfShape":
            case.op("ConstantOfShape", case.input(np.array(shape), fixed=[0]))
        case "Range":
            dtype = case.pick(np.float32, np.int32, np.int64)
            case.op("Range", *(case.input(np.array(each, dtype)) for each in (0, max(shape), 1)))
        case "EyeLike":
            case.op("EyeLike", case.input(case.noise(*shape)))
