"""Mutates small ONNX models, loads them, and runs what loads: `python -m tests.fuzz.onnx_models FIRST COUNT`."""

import collections
import random
import sys

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from tests.formats.onnx import test_operators
from tests.formats.onnx.random_graphs import Grower
from tests.formats.onnx.support import single
from tests.fuzz import models

INTEGERS = [
    0,
    0,
    1,
    -1,
    -1,
    2,
    -2,
    3,
    4,
    7,
    64,
    1000,
    2**16,
    2**20,
    2**31 - 1,
    2**31,
    -(2**31),
    2**40,
    2**62,
    2**63 - 1,
    -(2**63),
]
FLOATS = [0.0, -0.0, -1.0, 0.5, 3.0, 1e-30, 1e9, 3e38, np.inf, -np.inf, np.nan]
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def starting_points():
    """Groups of (model, feeds): the operator tests' own, ONNX's node tests, and random graphs."""
    own = test_operators.STANDARD + test_operators.MICROSOFT + test_operators.CLASSICAL
    own = [single(operator, *inputs, **options) for operator, inputs, options in (case.values for case in own)]
    by_operators = {}
    for case in load_model_tests(kind="node"):
        if len(case.model.graph.node) <= 12 and case.model.ByteSize() < 8000:
            given = [
                onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in case.data_sets[0][0]
            ]
            feeds = {value.name: array for value, array in zip(case.model.graph.input, given)}
            by_operators.setdefault(case.model.graph.node[-1].op_type, []).append((case.model, feeds))
    growers = [Grower(random.Random(seed)) for seed in range(60)]
    graphs = [(grower.grow(), grower.feeds(resized=False)) for grower in growers]
    return [*([case] for case in own + graphs), *by_operators.values()]


def parts_of(message):
    """The message and all those within it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from parts_of(inner)


def changed_array(draw, array):
    array = np.array(array)
    if array.size and array.dtype.kind in "iuf" and draw.random() < 0.65:
        number = np.array(draw.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)).astype(array.dtype)
        array.flat[draw.choice([draw.randrange(array.size), slice(None)])] = number
        return array
    shape = list(array.shape)
    start = draw.randint(0, len(shape))
    shape[start : start + draw.choice([0, 1, 1, 1])] = draw.choice([[], [0], [1], [2], [3], [17]])
    return np.resize(array, shape)


def change_list(draw, items, choices):
    position = draw.randint(0, len(items))
    items[:] = [
        *items[:position],
        *draw.choices(choices, k=draw.choice([0, 1, 1, 1])),
        *items[position + draw.choice([0, 1, 1, 1]) :],
    ]


def change_node(draw, node, names):
    schema = onnx.defs.get_schema(node.op_type) if node.op_type in OPERATORS else None
    absent = sorted(set(schema.attributes) - {each.name for each in node.attribute}) if schema else []
    match draw.randrange(6):
        case 0:
            node.op_type = draw.choice(OPERATORS)
        case 1:
            change_list(draw, node.output, ["", "extra", *node.output])
        case 2 if node.attribute:
            del node.attribute[draw.randrange(len(node.attribute))]
        case 3 | 4 if absent:
            name = draw.choice(absent)
            change_attribute(draw, node.attribute.add(name=name, type=int(schema.attributes[name].type)))
        case _:
            change_list(draw, node.input, names)


def change_attribute(draw, attribute):
    if draw.random() < 0.05:
        attribute.type = draw.randrange(15)
    attribute.i, attribute.f = draw.choice(INTEGERS), draw.choice(FLOATS)
    attribute.s = draw.choice([b"", b"\xff", b"SAME_LOWER", b"reverse", b"cubic", b"max", b"wrap", attribute.s[1:]])
    change_list(draw, attribute.ints, INTEGERS)
    change_list(draw, attribute.floats, FLOATS)
    change_list(draw, attribute.strings, [b"", b"LEAF", b"Elu"])


def change_structure(draw, model, feeds):
    parts = collections.defaultdict(list)
    for part in parts_of(model):
        parts[type(part).__name__].append(part)
    names = ["", *(name for node in parts["NodeProto"] for name in (*node.input, *node.output))]
    kinds = ["NodeProto", "AttributeProto", "TensorProto", "feed"] * 3 + ["Tensor", "OperatorSetIdProto"]
    parts["feed"] = [value for value in model.graph.input if isinstance(feeds.get(value.name), np.ndarray)]
    kind = draw.choice([kind for kind in kinds if parts[kind]])
    part = draw.choice(parts[kind])
    if kind == "NodeProto":
        change_node(draw, part, names)
    elif kind == "AttributeProto":
        change_attribute(draw, part)
    elif kind == "OperatorSetIdProto":
        part.version = draw.choice([*range(31), *INTEGERS])
    elif kind == "Tensor":
        part.elem_type = draw.randrange(30)
    elif kind == "feed":  # its declaration follows, so that the new array gets past the session's checks
        array = feeds[part.name] = changed_array(draw, feeds[part.name])
        axes = [draw.choice([size, None]) for size in array.shape]
        part.type.CopyFrom(onnx.helper.make_tensor_type_proto(part.type.tensor_type.elem_type, axes))
    elif draw.random() < 0.2:
        change_list(draw, part.dims, INTEGERS)
        part.data_type = draw.choice([part.data_type, draw.randrange(30)])
    else:
        try:
            part.CopyFrom(
                onnx.numpy_helper.from_array(changed_array(draw, onnx.numpy_helper.to_array(part)), part.name)
            )
        except (ValueError, TypeError, KeyError):  # an earlier change has broken it already
            part.ClearField("raw_data")


def mutated(number, groups):
    draw = random.Random(number)
    original, feeds = draw.choice(draw.choice(groups))
    model, feeds = onnx.ModelProto.FromString(original.SerializeToString()), dict(feeds)
    for value in list(model.graph.input)[1:]:
        if isinstance(feeds[value.name], np.ndarray | np.generic) and draw.random() < 0.5:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(feeds.pop(value.name)), value.name))
    by_bytes = draw.random() < 0.2
    for _ in range(0 if by_bytes else draw.choice([1, 1, 2, 3])):
        change_structure(draw, model, feeds)
    data = bytearray(model.SerializeToString())
    for _ in range(draw.randint(1, 3) if by_bytes else 0):
        position = draw.randrange(len(data))
        data[position : position + 1] = draw.randbytes(draw.choice([1, 1, 1, 1, 0, 2]))
    return bytes(data), feeds


if __name__ == "__main__":
    sys.exit(models.main(starting_points, mutated))
