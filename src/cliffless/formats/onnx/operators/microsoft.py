"""The fused float operators that ONNX Runtime's optimisers write in the com.microsoft domain."""

from __future__ import annotations

from typing import Any

from cliffless.formats.layers import activations, movement
from cliffless.formats.onnx import messages
from cliffless.formats.onnx.context import Context, Floats
from cliffless.formats.onnx.operators.convolutions import conv
from cliffless.formats.onnx.operators.indexing import triangle
from cliffless.formats.onnx.operators.normalizations import normalize_layer
from cliffless.formats.onnx.operators.products import gemm, scaled, swap_last_axes
from cliffless.formats.onnx.operators.recurrent import named_activations
from cliffless.formats.onnx.registry import DEFINITIONS, MICROSOFT, operator
from cliffless.graph.formula import INT32
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

# The operators that may follow the product in FusedGemm, with the attributes that each takes.
_GEMM_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Celu", "Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("Affine", "HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}

operator("Trilu", domain=MICROSOFT)(triangle)


def _biased(b: Context, x: Value, bias: Value | None) -> Value:
    return x if bias is None else b.add(x, bias)


@operator("Gelu", "BiasGelu", domain=MICROSOFT)
def gelu(b: Context, x: Value, bias: Value | None) -> Value:
    return activations.gelu(b, _biased(b, x, bias))


@operator("FastGelu", domain=MICROSOFT)
def fast_gelu(b: Context, x: Value, bias: Value | None) -> Value:
    return activations.gelu(b, _biased(b, x, bias), approximate=True)


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: Context, x: Value, *, alpha: float = 1.702) -> Value:
    return activations.swish(b, x, alpha)


@operator("FusedMatMul", "TransposeMatMul", domain=MICROSOFT, takes_stored=True)
def fused_matmul(
    b: Context,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    trans_batch_a: int = 0,
    trans_batch_b: int = 0,
) -> Value:
    def arranged(operand: Value, batch_first: int, transposed: int) -> Value:
        operand = movement.move_axis(b, operand, 0, -2) if batch_first else operand
        return swap_last_axes(b, operand) if transposed else operand

    return scaled(b, b.matmul(arranged(x, trans_batch_a, trans_a), arranged(y, trans_batch_b, trans_b)), alpha)


@operator("FusedGemm", domain=MICROSOFT, attributes_of=gemm)
def fused_gemm(
    b: Context,
    x: Value,
    y: Value,
    bias: Value | None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **product: Any,
) -> Value | list[Value | None]:
    result = gemm(b, x, y, bias, **product)
    if not activation:
        return result
    definition = DEFINITIONS["", b.choice("activation", activation, _GEMM_ACTIVATIONS)]
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    attributes = {
        name: (messages.AttributeProto.FLOAT, given[name])
        for name in _GEMM_ACTIVATIONS[activation]
        if given[name] is not None
    }
    return definition(b, [result], attributes)


@operator("FusedConv", domain=MICROSOFT, attributes_of=conv)
def fused_conv(
    b: Context,
    x: Value,
    weights: Value,
    bias: Value | None,
    residual: Value | None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    **window: Any,
) -> Value:
    result = _biased(b, conv(b, x, weights, bias, **window), residual)
    if activation == "Clip":
        return b.clip(result, *activation_params)
    if activation == "HardSwish":
        return activations.hard_swish(b, result)
    return (
        named_activations(b, [activation], activation_params[:1], activation_params[1:])[0](result)
        if activation
        else result
    )


def _skip_normalization(
    b: Context, total: Value, scale: Value, shift: Value | None, epsilon: float, centered: bool
) -> list[Value | None]:
    result, *statistics = normalize_layer(b, total, scale, shift, -1, epsilon, centered=centered)
    return [result, *statistics, total] if statistics else [result, None, None, total]


@operator("SkipLayerNormalization", domain=MICROSOFT, typed_like=(0, None, None, 0))
def skip_layer_normalization(
    b: Context, x: Value, skip: Value, scale: Value, shift: Value | None, bias: Value | None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    return _skip_normalization(b, b.add(_biased(b, x, bias), skip), scale, shift, epsilon, centered=True)


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT, typed_like=(0, None, None, 0))
def skip_rms_normalization(
    b: Context, x: Value, skip: Value, scale: Value, bias: Value | None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    return _skip_normalization(b, b.add(_biased(b, x, bias), skip), scale, None, epsilon, centered=False)


@operator("EmbedLayerNormalization", domain=MICROSOFT, typed_like=(2, None, 2))
def embed_layer_normalization(
    b: Context,
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None,
    places: Value | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    batch, length = tokens.shape
    placed = b.slice(position_table, 0, 0, length) if places is None else b.gather(position_table, places, 0)
    total = b.add(b.gather(token_table, tokens, 0), placed)
    if segments is not None and segment_table is not None:
        total = b.add(total, b.gather(segment_table, b.assume_shape(segments, tokens.shape), 0))
    total = b.assume_shape(total, (batch, length, token_table.shape[-1]))
    attended = b.broadcast(constant(0), tokens.shape) if mask is None else b.assume_shape(mask, tokens.shape)
    lengths = b.reduce("sum", b.cast(b.map("equal", attended, 1), INT32), [1], keep=False)
    return [normalize_layer(b, total, scale, shift, -1, epsilon)[0], lengths, total]


@operator("CDist", domain=MICROSOFT)
def distances(b: Context, x: Value, y: Value, *, metric: str = "sqeuclidean") -> Value:
    """Between each row of `x` and each of `y`."""
    if x.rank != 2 or y.rank != 2:
        b.fail(f"expected two matrices, got {x} and {y}")
    first, second = (b.reduce("sum", b.multiply(rows, rows), [1]) for rows in (x, y))
    crossed = b.multiply(b.matmul(x, swap_last_axes(b, y)), -2)
    squares = b.map("abs", b.add(b.add(crossed, first), swap_last_axes(b, second)))  # rounding may go below zero
    return (
        b.map("sqrt", squares) if b.choice("metric", metric, ("sqeuclidean", "euclidean")) == "euclidean" else squares
    )
