from dataclasses import replace

import numpy as np
import pytest

import cliffless
from tests.formats.tflite.cases import CASES
from tests.formats.tflite.writing import T, invoke, op, reference, write

I8, U8, I16, I32 = np.int8, np.uint8, np.int16, np.int32
PAIRS_IN_LITERT = [(a, b) for a in (I8, U8) for b in (I8, U8, I16)] + [
    (I16, I8),
    (I16, I16),
    (I16, I32),
    (I32, I8),
    (I32, I16),
]
# Equal scales, ratios that meet exact halves in each of the two roundings, and ordinary ones.
SCALES = [(0.1, 0.1), (0.5, 1), (0.125, 1), (1.5, 1), (0.013, 0.031), (0.031, 0.013), (0.0001, 0.31)]


def conversions(x, source, result, scales, zeros):
    """A model with an output for each pair of scales, and its inputs."""
    inputs = [T(source, x, True, before, zeros[0]) for before, _ in scales]
    outputs = [T(result, scale=after, zero=zeros[1]) for _, after in scales]
    return write(([op("QUANTIZE", [a], b) for a, b in zip(inputs, outputs)], inputs, outputs)), [x] * len(scales)


@pytest.mark.parametrize(("source", "result"), PAIRS_IN_LITERT)
def test_integers_are_rounded_exactly_as_litert_rounds_them(source, result):
    limits = np.iinfo(source)
    x = np.arange(max(limits.min, -70_000), min(limits.max, 70_000) + 1).astype(source)
    data, arrays = conversions(x, source, result, SCALES, (0, 0) if source == result == I16 else (3, 17))
    ours, theirs = (
        invoke(cliffless.Interpreter(model_content=data), arrays),
        invoke(reference(data, "BUILTIN_REF"), arrays),
    )
    np.testing.assert_array_equal(np.array(ours), np.array(theirs), strict=True)


def test_a_convolution_is_requantised_after_its_own_rounding():
    (convolution,) = CASES["CONV_2D int8"][0]
    (first,), second = convolution.outputs, T(U8, scale=convolution.outputs[0].scale * 4, zero=120)
    x, requantization = [convolution.inputs[0].data], op("QUANTIZE", [first], second)
    (inner,) = invoke(cliffless.Interpreter(model_content=write([convolution])), x)
    alone = write([op("QUANTIZE", [replace(first, data=inner, fed=True)], second)])
    result = invoke(cliffless.Interpreter(model_content=write([convolution, requantization])), x)
    np.testing.assert_array_equal(result, invoke(reference(alone, "BUILTIN_REF"), [inner]))


def test_pairs_that_litert_lacks_and_extreme_ratios_saturate():
    x = np.int32([-(2**31), -3, 0, 3, 2**31 - 1])
    data, arrays = conversions(x, I32, I32, [(1, 1), (4, 1), (1e30, 1e-8), (1e-30, 1e8)], (0, 1))
    least, most = -(2**31), 2**31 - 1
    assert np.array(invoke(cliffless.Interpreter(model_content=data), arrays)).tolist() == [
        [least + 1, -2, 1, 4, most],
        [least, -11, 1, 13, most],
        [least, least, 1, most, most],
        [1, 1, 1, 1, 1],
    ]
    data, arrays = conversions(x, I32, U8, [(2, 1)], (0, 100))
    assert invoke(cliffless.Interpreter(model_content=data), arrays)[0].tolist() == [0, 94, 100, 106, 255]


def test_a_type_of_four_bits_saturates_at_its_own_range():
    x, narrow = np.float32([-20, -3, 5, 20]), T(I8, scale=1.0, fields={"type": 17, "shape": [4]})
    data = write([op("QUANTIZE", [T(data=x, fed=True)], narrow), op("DEQUANTIZE", [narrow])])
    for interpreter in cliffless.Interpreter(model_content=data), reference(data):
        assert invoke(interpreter, [x])[0].tolist() == [-8, -3, 5, 7]
