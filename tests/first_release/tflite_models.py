"""The TFLite models that write.py compiles."""

import numpy as np

from tests.first_release.weights import repeating
from tests.formats.tflite.cases import CASES, TANH
from tests.formats.tflite.writing import T, fed, op, variable, write


def lite_quantized():
    """An int8 convolution with a scale for each channel and a free batch. It also gives its result as floats."""
    scales = 2.0 ** -np.array([7, 8, 9, 7, 8, 9, 7, 8])
    image = fed(1, 6, 6, 4, dtype=np.int8, scale=0.0625, zero=-3, signature=(-1, 6, 6, 4), fields={"name": "image"})
    filters = T(np.int8, repeating(8, 3, 3, 4, dtype=np.int8), scale=scales)
    bias = T(np.int32, repeating(8, dtype=np.int32), scale=0.0625 * scales)
    shape, signature = [1, 6, 6, 8], (-1, 6, 6, 8)
    steps = T(np.int8, scale=0.25, zero=5, signature=signature, fields={"name": "steps", "shape": shape})
    real = T(signature=signature, fields={"name": "real", "shape": shape})
    operators = [
        op("CONV_2D", [image, filters, bias], steps, "Conv2D", strideW=1, strideH=1),
        op("DEQUANTIZE", [steps], real),
    ]
    return write((operators, [image], [steps, real]), signatures=["serving_default"])


def lite_signatures():
    subtract = op("SUB", [fed(3, signature=(-1,)), fed(1)], T(signature=(-1,), fields={"shape": [3]}))
    return write([subtract], [op("NEG", [fed(3)])], signatures=["subtract", "negate"])


def lite_variable():
    """A recurrent layer, whose state is a variable tensor."""
    weights = [T(data=repeating(4, 3)), T(data=repeating(4, 4)), T(data=repeating(4))]
    inputs = [fed(2, 5, 3), *weights, variable(2, 4)]
    return write([op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, None, "SequenceRNN", fusedActivationFunction=TANH)])


def lite_resources():
    """Resource variables, whose first values come from a subgraph that is called once."""
    return write(*CASES["resources"])


MODELS = [lite_quantized, lite_signatures, lite_variable, lite_resources]
