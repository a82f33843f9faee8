"""Mutates small TFLite models, loads them, and runs what loads: `python -m tests.fuzz.tflite_models FIRST COUNT`."""

import copy
import random
import sys
from contextlib import suppress

import numpy as np

from tests.formats.tflite.cases import CASES
from tests.formats.tflite.writing import inputs_of, packed, records
from tests.fuzz import models
from tests.fuzz.damage import with_changed_bytes

SMALL = [0, 0, 1, 1, -1, -1, 2, -2, 3, 4, 5, 7, 9, 64, 127]
INTEGERS = [*SMALL, 1000, 2**16, 2**20, 2**31 - 1, -(2**31)]
FLOATS = [0.0, -0.0, -1.0, 0.5, 3.0, 1e-30, 1e-42, 1e9, 3e38, np.inf, -np.inf, np.nan]
INT32_CODE = 2


def starting_points():
    return [(records(*subgraphs), [t.data for t in inputs_of(subgraphs[0])]) for subgraphs in CASES.values()]


def changed_list(draw, items, choices):
    items = list(items or [])
    position = draw.randint(0, len(items))
    items[position : position + draw.choice([0, 1, 1, 1])] = draw.choices(choices, k=draw.choice([0, 1, 1, 1, 1]))
    return items


def change_field(draw, record):
    """One field of a table of options, of quantisation or of sparsity, or of a table within it."""
    if not (fields := {name: value for name, value in vars(record).items() if not isinstance(value, str | None)}):
        return
    name, value = draw.choice(list(fields.items()))
    if isinstance(value, bool):
        setattr(record, name, not value)
    elif isinstance(value, int | float):
        setattr(record, name, draw.choice(INTEGERS if isinstance(value, int) else FLOATS))
    elif not isinstance(value, list):
        change_field(draw, value)
    elif value and not isinstance(value[0], int | float):
        change_field(draw, draw.choice(value))
    else:
        setattr(record, name, changed_list(draw, value, FLOATS if name == "scale" else INTEGERS))


def change_tensor(draw, model, subgraph):
    tensor = draw.choice(subgraph.tensors)
    buffer = model.buffers[tensor.buffer]
    match draw.randrange(8):
        case 0:
            tensor.type = draw.randrange(24)
        case 1:
            tensor.shapeSignature = [draw.choice([size, -1]) for size in tensor.shape]
        case 2 | 3 if tensor.quantization or tensor.sparsity:
            change_field(draw, tensor.quantization or tensor.sparsity)
        case 2 | 3 | 4 | 5 if buffer.data is not None and tensor.type == INT32_CODE:
            numbers = changed_list(
                draw, np.resize(buffer.data, buffer.data.size // 4 * 4).view(np.int32).tolist(), INTEGERS
            )
            buffer.data = np.array(numbers, np.int32).view(np.uint8)
            tensor.shape = [len(numbers)] if len(tensor.shape) == 1 else tensor.shape
        case _:
            tensor.shape = changed_list(draw, tensor.shape, draw.choice([SMALL, SMALL, INTEGERS]))
            if buffer.data is not None and draw.random() < 0.8:  # enough bytes for the new shape
                buffer.data = np.resize(buffer.data, 4096)


def change_structure(draw, model):
    subgraph = draw.choice(model.subgraphs)
    operator, places = draw.choice(subgraph.operators), range(-1, len(subgraph.tensors) + 1)
    options = operator.builtinOptions or operator.builtinOptions2
    match draw.randrange(12):
        case 0:
            code = model.operatorCodes[operator.opcodeIndex]
            code.builtinCode, code.deprecatedBuiltinCode = draw.randrange(162), 0
        case 1:
            holder, side = draw.choice([operator, operator, subgraph]), draw.choice(["inputs", "outputs"])
            setattr(holder, side, changed_list(draw, getattr(holder, side), places))
        case 2 | 3 | 4 if options:
            change_field(draw, options)
        case 2 | 3 | 4 if operator.customOptions:
            operator.customOptions = changed_list(draw, operator.customOptions, range(256))
        case _:
            change_tensor(draw, model, subgraph)


def feeds_for(draw, model, arrays):
    """Arrays in the shapes that the model now declares, so that they get past the session's checks."""
    main, feeds = model.subgraphs[0], {}
    for index, array in enumerate(arrays):
        shape = main.tensors[index].shape
        if min(shape, default=0) >= 0 and np.prod(shape, dtype=float) < 2**16:
            free = main.tensors[index].shapeSignature or shape
            array = np.resize(
                array, [draw.choice([size, 0, 1, 5]) if axis < 0 else size for size, axis in zip(shape, free)]
            )
        if array.size and array.dtype.kind in "if" and draw.random() < 0.3:
            array = array.copy()
            number = draw.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)
            array.flat[draw.randrange(array.size)] = np.array(number).astype(array.dtype)
        feeds[f"t{index}"] = array
    return feeds


def mutated(number, cases, packed=packed):
    draw = random.Random(number)
    original, arrays = draw.choice(cases)
    by_bytes = draw.random() < 0.35
    while True:
        model = copy.deepcopy(original)
        for _ in range(0 if by_bytes else draw.choice([1, 1, 2, 3])):
            change_structure(draw, model)
        with suppress(TypeError, OverflowError):  # a number that its field cannot hold
            data = packed(model)
            break
    data = with_changed_bytes(draw, data, draw.randint(1, 4) if by_bytes else 0)
    return data, feeds_for(draw, model, arrays)


if __name__ == "__main__":
    sys.exit(models.main(starting_points, mutated))
