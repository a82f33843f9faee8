"""Random numbers. A node with a seed gives the same numbers in every run."""

from __future__ import annotations

import numpy as np

from cliffless.formats.layers import arithmetic
from cliffless.formats.onnx.context import Context, Ints
from cliffless.formats.onnx.kinds import element_kind
from cliffless.formats.onnx.operators.casts import convert
from cliffless.formats.onnx.registry import operator
from cliffless.graph.formula import FLOAT32
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Shape


def _draw(b: Context, distribution: str, shape: Shape, seed: float | None) -> Value:
    b.require_sizes(shape)
    state = None if seed is None else int(np.array(seed, np.float64).view(np.uint64))
    node = f"{b.sources[0].name}/{len(b.nodes)}"
    return b.host(f"random_{distribution}", [b.size_tensor(shape)], [(FLOAT32, shape)], seed=state, node=node)[0]


def _typed(b: Context, x: Value, dtype: int, like: Value | None) -> Value:
    return convert(b, x, b.kind(like) if like and not dtype else element_kind(dtype or 1))


@operator("RandomUniform", "RandomUniformLike", host="always", sets_kinds=True)
def random_uniform(
    b: Context,
    like: Value | None,
    *,
    dtype: int = 0,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: Ints = (),
) -> Value:
    unit = _draw(b, "uniform", like.shape if like else tuple(shape), seed)
    return _typed(b, b.add(b.multiply(unit, high - low), low), dtype, like)


@operator("RandomNormal", "RandomNormalLike", host="always", sets_kinds=True)
def random_normal(
    b: Context,
    like: Value | None,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: Ints = (),
) -> Value:
    unit = _draw(b, "normal", like.shape if like else tuple(shape), seed)
    return _typed(b, b.add(b.multiply(unit, scale), mean), dtype, like)


@operator("Bernoulli", host="always", sets_kinds=True)
def bernoulli(b: Context, chance: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    return _typed(
        b, b.map("less", b.cast(_draw(b, "uniform", chance.shape, seed), chance.dtype), chance), dtype, chance
    )


@operator("Multinomial", host="always", sets_kinds=True)
def multinomial(b: Context, logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Value:
    batch, classes = logits.shape
    totals = b.reshape(arithmetic.accumulate(b, "add", b.softmax(logits, 1), 1), (batch, 1, classes))
    draws = b.cast(_draw(b, "uniform", (batch, sample_size, 1), seed), logits.dtype)
    passed = b.map("less_equal", totals, b.multiply(draws, b.slice(totals, 2, classes - 1, 1)))
    chosen = b.reduce("sum", b.cast(passed, np.int64), [2], keep=False)
    return _typed(b, b.map("min", chosen, b.scalar(classes - 1)), dtype, None)


@operator("Dropout", host="in training mode")
def dropout(
    b: Context, x: Value, given: Value | None, training: Value | None, *, ratio: float = 0.5, seed: int | None = None
) -> list[Value]:
    def drop() -> list[Value]:
        share = b.cast(b.reshape(given, ()), x.dtype) if given else constant(ratio, x.dtype)
        kept = b.map("less_equal", share, b.cast(_draw(b, "uniform", x.shape, seed), x.dtype))
        return [b.map("select", kept, b.divide(x, b.subtract(1, share)), 0), kept][: 1 + b.wants(1)]

    def keep() -> list[Value]:
        return [x, b.broadcast(constant(1, x.dtype if b.version < 10 else bool), x.shape)][: 1 + b.wants(1)]

    return b.branch(training or constant(False), drop, keep)
