"""The quantised operators that ONNX Runtime's quantiser writes in the com.microsoft domain."""

from __future__ import annotations

from typing import Any

from cliffless.formats.layers import activations
from cliffless.formats.layers.movement import move_axis
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.operators.convolutions import average_pool, max_pool
from cliffless.formats.onnx.operators.microsoft import embed_layer_normalization
from cliffless.formats.onnx.operators.products import scaled, swap_last_axes
from cliffless.formats.onnx.operators.quantized import dequantized, dynamic_quantize_linear, matmul_integer, quantized
from cliffless.formats.onnx.operators.recurrent import lstm, recur
from cliffless.formats.onnx.registry import MICROSOFT, operator
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32
from cliffless.graph.model import Value


def _define_binary(name: str, operation: str) -> None:
    @operator(name, domain=MICROSOFT)
    def binary(
        b: Context,
        x: Value,
        x_scale: Value,
        x_zero: Value | None,
        y: Value,
        y_scale: Value,
        y_zero: Value | None,
        scale: Value,
        zero: Value | None,
    ) -> Value:
        result = b.map(operation, dequantized(b, x, x_scale, x_zero), dequantized(b, y, y_scale, y_zero))
        return quantized(b, result, scale, zero, x)


_define_binary("QLinearAdd", "add")
_define_binary("QLinearMul", "mul")


@operator("QLinearSigmoid", domain=MICROSOFT)
def sigmoid(b: Context, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None) -> Value:
    return quantized(b, b.map("sigmoid", dequantized(b, x, x_scale, x_zero)), scale, zero, x)


@operator("QLinearLeakyRelu", domain=MICROSOFT)
def leaky_relu(
    b: Context, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None, *, alpha: float = 0.01
) -> Value:
    return quantized(b, activations.leaky_relu(b, dequantized(b, x, x_scale, x_zero), alpha), scale, zero, x)


@operator("QLinearSoftmax", domain=MICROSOFT)
def softmax(
    b: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    real, axis = dequantized(b, x, x_scale, x_zero), b.axis(axis, x.rank)
    rows = real if opset >= 13 else b.reshape(real, (*x.shape[:axis], sizes.product(x.shape[axis:])))
    return quantized(b, b.reshape(b.softmax(rows, axis), x.shape), scale, zero, x)


@operator("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_average_pool(
    b: Context, x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value, *, channels_last: int = 0
) -> Value:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return quantized(b, b.reduce("mean", dequantized(b, x, x_scale, x_zero), axes), scale, zero, x)


@operator("QLinearAveragePool", domain=MICROSOFT, attributes_of=average_pool)
def quantized_average_pool(
    b: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Value:
    real = dequantized(b, move_axis(b, x, -1, 1) if channels_last else x, x_scale, x_zero)
    result = quantized(b, average_pool(b, real, **window), scale, zero, x)
    return move_axis(b, result, 1, -1) if channels_last else result


@operator("NhwcMaxPool", domain=MICROSOFT, attributes_of=max_pool)
def channels_last_max_pool(b: Context, x: Value, **window: Any) -> Value:
    return move_axis(b, max_pool(b, move_axis(b, x, -1, 1), **window)[0], 1, -1)


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embedding(
    b: Context, tokens: Value, segments: Value | None, *operands: Value | None, epsilon: float = 1e-12
) -> list[Value]:
    """The operands are three tables, a scale and a shift, then the mask, then those five's scales and zero points."""
    triples = zip(operands[:5], operands[6:11], operands[11:], strict=True)
    words, places, kinds, scale, shift = (x and step and dequantized(b, x, step, zero) for x, step, zero in triples)
    if not (words and places and scale and shift):
        b.fail("one of its tables or their scales is missing")
    mask = operands[5]
    return embed_layer_normalization(
        b, tokens, segments, words, places, kinds, scale, shift, mask, None, epsilon=epsilon
    )


@operator("QLinearConcat", domain=MICROSOFT)
def concat(b: Context, scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    parts = [dequantized(b, *triple) for triple in zip(triples[::3], triples[1::3], triples[2::3], strict=True)]
    return b.concat([quantized(b, part, scale, zero, zero) for part in parts], axis)


@operator("QLinearWhere", domain=MICROSOFT)
def where(b: Context, condition: Value, *operands: Value) -> Value:
    x, x_scale, x_zero, y, y_scale, y_zero, scale, zero = operands
    chosen = b.map("select", condition, dequantized(b, x, x_scale, x_zero), dequantized(b, y, y_scale, y_zero))
    return quantized(b, chosen, scale, zero, x)


@operator("QGemm", domain=MICROSOFT)
def gemm(
    b: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None,
    scale: Value | None,
    zero: Value | None,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Value:
    x, y = swap_last_axes(b, x) if trans_a else x, swap_last_axes(b, y) if trans_b else y
    result = b.matmul(dequantized(b, x, x_scale, x_zero), dequantized(b, y, y_scale, y_zero))
    if bias is not None:
        result = b.add(result, dequantized(b, bias, b.multiply(b.reshape(x_scale, ()), y_scale), None))
    result = scaled(b, result, alpha)
    return result if scale is None else quantized(b, result, scale, zero, x)


@operator("MatMulIntegerToFloat", domain=MICROSOFT, typed_like=(2,))
def matmul_integer_to_float(
    b: Context,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None,
    y_zero: Value | None,
    bias: Value | None,
) -> Value:
    result = b.multiply(b.cast(matmul_integer(b, x, y, x_zero, y_zero), FLOAT32), b.multiply(x_scale, y_scale))
    return result if bias is None else b.add(result, bias)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    b: Context, x: Value, y: Value, y_scale: Value, y_zero: Value | None, bias: Value | None
) -> Value:
    whole, scale, zero = dynamic_quantize_linear(b, x)
    return matmul_integer_to_float(b, whole, y, scale, y_scale, zero, y_zero, bias)


@operator("DynamicQuantizeLSTM", domain=MICROSOFT, attributes_of=recur)
def dynamic_quantize_lstm(
    b: Context,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    h: Value | None,
    c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    input_forget: int = 0,
    **common: Any,
) -> list[Value]:
    """The inputs and states stay floats, where ONNX Runtime rounds them to 8 bits at each step."""

    def real(matrices: Value, scale: Value, zero: Value) -> Value:
        scale, zero = (b.reshape(each, (matrices.shape[0], 1, -1)) for each in (scale, zero))
        return swap_last_axes(b, b.multiply(b.subtract(b.cast(matrices, FLOAT32), b.cast(zero, FLOAT32)), scale))

    w, r = real(w, w_scale, w_zero), real(r, r_scale, r_zero)
    return lstm(b, x, w, r, bias, lengths, h, c, peepholes, input_forget=input_forget, **common)
