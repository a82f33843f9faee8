"""Support vector machines, as LIBSVM computes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cliffless.formats.onnx.context import Context, Floats, Ints, Strings
from cliffless.formats.onnx.operators.classical import as_rows, labelled, linear, transformed
from cliffless.formats.onnx.registry import ML, operator
from cliffless.graph.formula import FLOAT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_MOST_CLASSES = 128


def _similarities(
    b: Context,
    x: Value,
    count: int,
    *,
    kernel_params: Floats = (0.0, 0.0, 0.0),
    kernel_type: str = "LINEAR",
    support_vectors: Floats = (),
) -> Value:
    """The kernel of each sample and each of `count` support vectors. Without any, the features themselves."""
    rows, (gamma, shift, degree) = b.cast(as_rows(b, x), FLOAT32), kernel_params
    if not count:
        return rows
    vectors = constant(np.reshape(support_vectors, (count, -1)), FLOAT32)
    if b.choice("kernel_type", kernel_type, ("LINEAR", "POLY", "RBF", "SIGMOID")) == "RBF":
        gaps = b.subtract(b.reshape(rows, (rows.shape[0], 1, rows.shape[1])), vectors)
        return b.map("exp", b.multiply(b.reduce("sum", b.multiply(gaps, gaps), [2], keep=False), -gamma))
    products = b.matmul(rows, b.transpose(vectors, (1, 0)))
    if kernel_type == "LINEAR":
        return products
    inner = b.add(b.multiply(products, gamma), shift)
    return b.map("pow", inner, degree) if kernel_type == "POLY" else b.map("tanh", inner)


@operator("SVMRegressor", domain=ML, attributes_of=_similarities)
def regressor(
    b: Context,
    x: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    **kernel: Any,
) -> Value:
    scores = linear(b, _similarities(b, x, n_supports, **kernel), coefficients, rho[:1], 1)
    signs = b.map("select", b.map("less", 0, scores), constant(1, FLOAT32), -1)
    return transformed(b, signs if one_class else scores, post_transform)


@operator("SVMClassifier", domain=ML, sets_kinds=True, attributes_of=_similarities)
def classifier(
    b: Context,
    x: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    vectors_per_class: Ints,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    **kernel: Any,
) -> list[Value]:
    """Each pair of classes has a machine, and casts a vote."""
    classes, count = len(vectors_per_class), sum(vectors_per_class)
    if not 2 <= classes <= _MOST_CLASSES or min(vectors_per_class) < 0 or len(coefficients) != (classes - 1) * count:
        b.fail(f"expected 2 to {_MOST_CLASSES} classes, and a coefficient for each vector against each other class")
    first, second = (side[:, None] for side in np.triu_indices(classes, 1))
    owner, table = np.repeat(np.arange(classes), vectors_per_class), np.reshape(coefficients, (classes - 1, count))
    weights = table[second[:, 0] - 1] * (owner == first) + table[first[:, 0]] * (owner == second)
    scores = linear(b, _similarities(b, x, count, **kernel), weights.ravel().tolist(), rho, len(first))
    is_first, is_second = (np.equal(side, np.arange(classes)).astype(np.float32) for side in (first, second))
    wins = b.matmul(b.cast(b.map("less", 0, scores), FLOAT32), constant(is_first - is_second))
    chosen = b.reduce("argmax", b.add(wins, constant(is_second.sum(0))), [1], keep=False)
    if prob_a:
        odds = b.add(b.multiply(scores, constant(prob_a, FLOAT32)), constant(prob_b, FLOAT32))
        scores = _coupled(b, b.clip(b.map("sigmoid", b.map("neg", odds)), 1e-7, 1 - 1e-7), classes)
    elif classes == 2:
        scores = b.concat([b.map("neg", scores), scores], 1)
    return [labelled(b, chosen, classlabels_ints, classlabels_strings), transformed(b, scores, post_transform)]


def _coupled(b: Context, pairwise: Value, classes: int) -> Value:
    """Each class's probability, from each pair's first class's, by the iteration of Wu, Lin and Weng."""
    places, (first, second) = np.zeros((classes, classes), np.int64), np.triu_indices(classes, 1)
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1) + 1
    listed = b.pad(b.concat([pairwise, b.subtract(1, pairwise)], 1), (0, 1), (0, 0))
    beats, loses = (b.gather(listed, constant(table), 1) for table in (places, places.T))
    diagonal, eye = b.reduce("sum", b.multiply(loses, loses), [2], keep=False), np.eye(classes, dtype=bool)
    matrix = b.map(
        "select", constant(eye), b.reshape(diagonal, (*diagonal.shape, 1)), b.multiply(b.map("neg", beats), loses)
    )

    def gaps(chances: Value) -> Value:
        pulls = b.reduce("sum", b.multiply(matrix, b.reshape(chances, (chances.shape[0], 1, classes))), [2], keep=False)
        return b.subtract(b.reduce("sum", b.multiply(pulls, chances), [1]), pulls)

    def adjust(index: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        change = b.map("select", b.map("equal", b.iota(classes), index), b.divide(gaps(carried[0]), diagonal), 0)
        moved = b.add(carried[0], change)
        return constant(True), [b.divide(moved, b.reduce("sum", moved, [1]))], []

    def sweep(_: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        is_open = b.map("less_equal", 0.005 / classes, b.reduce("max", b.map("abs", gaps(carried[0])), [1]))
        (swept,) = b.loop(constant(classes, INT64), None, carried, adjust)
        return b.reduce("max", is_open, [0, 1]), [b.map("select", is_open, swept, carried[0])], []

    even = b.broadcast(constant(1 / classes, FLOAT32), (pairwise.shape[0], classes))
    return b.loop(constant(100, INT64), None, [even], sweep)[0]
