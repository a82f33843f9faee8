"""Support vector machines, as LIBSVM computes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from cliffless.formats.layers.batches import in_batches
from cliffless.formats.onnx.context import Context, Floats, Ints, Strings
from cliffless.formats.onnx.operators.classical import as_rows, labelled, linear, transformed
from cliffless.formats.onnx.registry import ML, operator
from cliffless.graph.formula import FLOAT32, INT64, Array
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_MOST_CLASSES = 128
_LARGEST = float(np.finfo(np.float32).max)
Stage = Callable[[Value], Value]  # from a batch of rows to as many rows


def _kernel(
    b: Context,
    count: int,
    *,
    kernel_params: Floats = (0.0, 0.0, 0.0),
    kernel_type: str = "LINEAR",
    support_vectors: Floats = (),
) -> Stage:
    """Gives the kernel of each sample and each of `count` support vectors. Without any, the features themselves."""
    gamma, shift, degree = kernel_params
    if not count:
        return lambda rows: rows
    vectors = np.array(support_vectors, np.float32).reshape(count, -1)
    if b.choice("kernel_type", kernel_type, ("LINEAR", "POLY", "RBF", "SIGMOID")) == "RBF":
        return _radial_kernel(b, vectors, gamma)

    def similarities(rows: Value) -> Value:
        products = b.matmul(rows, constant(vectors.T))
        if kernel_type == "LINEAR":
            return products
        inner = b.add(b.multiply(products, gamma), shift)
        return b.map("pow", inner, degree) if kernel_type == "POLY" else b.map("tanh", inner)

    return similarities


def _radial_kernel(b: Context, vectors: Array, gamma: float) -> Stage:
    """|x - v|^2 is |x|^2 - 2 x.v + |v|^2, a matrix product. Those terms cancel, so they are centred, and float64."""
    centre = np.median(vectors, 0).astype(np.float64)
    centred = vectors - centre
    weights = constant(2 * gamma * centred.T)
    offsets = constant(-gamma * np.square(centred).sum(1))

    def similarities(rows: Value) -> Value:
        finite = b.clip(rows, -_LARGEST, _LARGEST)  # an infinite feature is far from every vector, and makes no NaN
        x = b.subtract(b.cast(finite, np.float64), constant(centre))
        lengths = b.multiply(b.reduce("sum", b.multiply(x, x), [1]), gamma)
        exponents = b.subtract(b.add(b.matmul(x, weights), offsets), lengths)
        return b.map("exp", b.cast(exponents, FLOAT32))

    return similarities


def _samples(b: Context, x: Value) -> Value:
    return b.cast(as_rows(b, x), FLOAT32)


@operator("SVMRegressor", domain=ML, attributes_of=_kernel)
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
    similarities = _kernel(b, n_supports, **kernel)

    def decide(rows: Value) -> Value:
        return linear(b, similarities(rows), coefficients, rho[:1], 1)

    scores = in_batches(b, _samples(b, x), n_supports, decide)
    signs = b.map("select", b.map("less", 0, scores), constant(1, FLOAT32), -1)
    return transformed(b, signs if one_class else scores, post_transform)


@operator("SVMClassifier", domain=ML, sets_kinds=True, attributes_of=_kernel)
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
    similarities = _kernel(b, count, **kernel)
    table = np.array(coefficients, np.float32).reshape(classes - 1, count)

    def decide(rows: Value) -> Value:
        return b.add(_pair_scores(b, similarities(rows), table, vectors_per_class), constant(rho, FLOAT32))

    scores = in_batches(b, _samples(b, x), count + classes**2, decide)
    chosen = _most_voted(b, scores, classes)
    if prob_a:

        def chances(decisions: Value) -> Value:
            odds = b.add(b.multiply(decisions, constant(prob_a, FLOAT32)), constant(prob_b, FLOAT32))
            return _coupled(b, b.clip(b.map("sigmoid", b.map("neg", odds)), 1e-7, 1 - 1e-7), classes)

        scores = in_batches(b, scores, classes**2, chances)
    elif classes == 2:
        scores = b.concat([b.map("neg", scores), scores], 1)
    return [labelled(b, chosen, classlabels_ints, classlabels_strings), transformed(b, scores, post_transform)]


def _pair_scores(b: Context, similarities: Value, table: Array, vectors_per_class: Ints) -> Value:
    """A pair's score sums over the vectors of its two classes. `table` has a row for each of a vector's rivals."""
    classes = len(vectors_per_class)
    if classes == 2:
        return b.matmul(similarities, constant(table.T))
    sums = []
    for start, end in pairwise(accumulate(vectors_per_class, initial=0)):
        own = b.slice(similarities, 1, start, end - start)
        sums.append(b.matmul(own, constant(table[:, start:end].T)))
    joined = b.concat(sums, 1)
    first, second = np.triu_indices(classes, 1)
    of_first = b.gather(joined, constant(first * (classes - 1) + second - 1), 1)
    of_second = b.gather(joined, constant(second * (classes - 1) + first), 1)
    return b.add(of_first, of_second)


def _most_voted(b: Context, scores: Value, classes: int) -> Value:
    """A positive score is a vote for a pair's first class, and any other for its second."""
    is_first, is_second = (np.eye(classes, dtype=np.float32)[side] for side in np.triu_indices(classes, 1))
    wins = b.matmul(b.cast(b.map("less", 0, scores), FLOAT32), constant(is_first - is_second))
    return b.reduce("argmax", b.add(wins, constant(is_second.sum(0))), [1], keep=False)


def _coupled(b: Context, of_pairs: Value, classes: int) -> Value:
    """Each class's probability, from each pair's first class's, by the iteration of Wu, Lin and Weng."""
    places = np.zeros((classes, classes), np.int64)
    first, second = np.triu_indices(classes, 1)
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1) + 1
    listed = b.pad(b.concat([of_pairs, b.subtract(1, of_pairs)], 1), (0, 1), (0, 0))
    beats, loses = (b.gather(listed, constant(table), 1) for table in (places, places.T))
    diagonal = b.reduce("sum", b.multiply(loses, loses), [2], keep=False)
    eye = np.eye(classes, dtype=bool)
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

    even = b.broadcast(constant(1 / classes, FLOAT32), (of_pairs.shape[0], classes))
    return b.loop(constant(100, INT64), None, [even], sweep)[0]
