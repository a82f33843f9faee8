"""QUANTIZE, from floats or from one integer type and scale to another."""

from __future__ import annotations

import math

from cliffless.formats.tflite import tensors
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.registry import operator
from cliffless.graph.formula import INT32, INT64
from cliffless.graph.model import Value

_FRACTION_BITS = 31
# Past these, any 32-bit number but 0 saturates, or every one becomes 0.
_LEAST_RATIO, _GREATEST_RATIO = 2.0**-34, 2.0**31 - 1


def _rescaled(b: Importer, steps: Value, ratio: float) -> Value:
    """int64 `steps` times `ratio`, in the fixed-point arithmetic of LiteRT's reference kernel.

    The ratio is a 31-bit fraction times a power of two. The product is rounded with halves going up. If the power is
    negative, the division by it is rounded too, with halves going away from zero.
    """
    fraction, exponent = math.frexp(min(max(ratio, _LEAST_RATIO), _GREATEST_RATIO))
    multiplier = math.floor(fraction * 2**_FRACTION_BITS + 0.5)
    if multiplier == 2**_FRACTION_BITS:
        multiplier, exponent = multiplier // 2, exponent + 1
    shift = _FRACTION_BITS - max(exponent, 0)
    product = b.map("shift_right", b.add(b.multiply(steps, multiplier), 2**shift // 2), shift)
    if exponent >= 0:
        return product
    is_negative = b.cast(b.map("less", product, 0), INT64)
    return b.map("shift_right", b.subtract(b.add(product, 2**-exponent // 2), is_negative), -exponent)


@operator("QUANTIZE", raw=True)
def quantize(b: Importer, x: Value) -> Value:
    source, result = b.operator.inputs[0], b.operator.outputs[0]
    assert source is not None
    before, after = (tensors.quantization(tensor, most_bytes=4) for tensor in (source, result))
    if before is None or after is None or before.scales.size > 1 or after.scales.size > 1:
        return b.real(source, x)  # the importer quantises it
    if before.scales[0] == after.scales[0] and INT32 not in (x.dtype, after.zeros.dtype):
        return b.real(source, x)  # exact too, and the form that the passes can merge with a neighbour
    steps = b.subtract(b.cast(x, INT64), int(before.zeros[0]))
    steps = _rescaled(b, steps, float(before.scales[0]) / float(after.scales[0]))
    least, greatest = tensors.integer_range(result)
    return b.cast(b.clip(b.add(steps, int(after.zeros[0])), least, greatest), after.zeros.dtype)
