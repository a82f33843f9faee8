"""Matrix products and Einstein sums."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cliffless.formats.layers.movement import move_axis, squeeze
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.registry import MICROSOFT, operator
from cliffless.graph import sizes
from cliffless.graph.model import Value
from cliffless.graph.sizes import Dim

Term = tuple[Value, list[str]]  # a tensor, with a label for each axis


def swap_last_axes(b: Context, x: Value) -> Value:
    return move_axis(b, x, -1, -2) if x.rank > 1 else x


def scaled(b: Context, x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    is_exact = x.dtype.kind == "f" or factor.is_integer()
    return b.multiply(x, factor) if is_exact else b.cast(b.multiply(b.cast(x, "float64"), factor), x.dtype)


@operator("MatMul", takes_stored=True)
def matmul(b: Context, x: Value, y: Value) -> Value:
    return b.matmul(x, y)


@operator("Gemm", takes_stored=True)
def gemm(
    b: Context,
    x: Value,
    y: Value,
    bias: Value | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Value:
    if y.rank != 2 or (x.rank != 2 and b.version < 29):
        b.fail(f"expected two matrices, got {x} and {y}")
    product = b.matmul(swap_last_axes(b, x) if trans_a else x, swap_last_axes(b, y) if trans_b else y)
    product = scaled(b, product, alpha)
    return (
        product if bias is None or beta == 0 else b.assume_shape(b.add(product, scaled(b, bias, beta)), product.shape)
    )


def _require_square(b: Context, x: Value) -> None:
    if x.rank < 2 or x.dtype.kind != "f":
        b.fail(f"expected matrices of floats, got {x}")
    b.same(x.shape[-2], x.shape[-1], "expected square matrices, got {}", x.shape)


@operator("Det", host="always")
def determinant(b: Context, x: Value) -> Value:
    _require_square(b, x)
    return b.host("determinant", [x], [(x.dtype, x.shape[:-2])])[0]


@operator("Inverse", domain=MICROSOFT, host="always")
def inverse(b: Context, x: Value) -> Value:
    _require_square(b, x)
    return b.host("inverse", [x], [(x.dtype, x.shape)])[0]


@operator("Einsum")
def einsum(b: Context, first: Value, *others: Value, equation: str) -> Value:
    terms, output = _parse_equation(b, equation, [first, *others])
    terms = [_diagonals(b, term) for term in terms]
    result = terms.pop(0)
    while terms:
        term = terms.pop(0)
        result = _contract(b, result, term, {*output, *(label for _, labels in terms for label in labels)})
    return _arranged(b, _summed(b, result, set(output)), output)


def _parse_equation(b: Context, equation: str, operands: Sequence[Value]) -> tuple[list[Term], list[str]]:
    """Each operand with a label for each of its axes, and the labels of the output."""
    left, arrow, right = equation.replace(" ", "").replace("...", ".").partition("->")
    parts = left.split(",")
    if len(parts) != len(operands) or not all(re.fullmatch(r"[A-Za-z]*\.?[A-Za-z]*", p) for p in [*parts, right]):
        b.fail(f"{equation!r} is not an equation for {len(operands)} inputs")
    if not arrow:  # the output is then the ellipsis, and the letters that occur once
        once = [letter for letter in left if letter.isalpha() and left.count(letter) == 1]
        right = "." + "".join(sorted(once))
    hidden = [x.rank - len(part) + 1 if "." in part else 0 for x, part in zip(operands, parts)]
    terms = [(x, _labels(part, count)) for x, part, count in zip(operands, parts, hidden)]
    output = _labels(right, max(hidden))
    used = {label for _, own in terms for label in own}
    if any(x.rank != len(own) for x, own in terms) or len(set(output)) < len(output) or not used.issuperset(output):
        b.fail(f"{equation!r} does not fit inputs of {list(operands)}")
    return terms, output


def _labels(part: str, hidden: int) -> list[str]:
    """A dot is an ellipsis of `hidden` axes. Those are labelled by their distance from its end."""
    before, dot, after = part.partition(".")
    ellipsis = [str(distance) for distance in range(hidden, 0, -1)] if dot else []
    return [*before, *ellipsis, *after]


def _diagonals(b: Context, term: Term) -> Term:
    """Takes the diagonal of any two axes that have one label."""
    x, labels = term
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            pair = [axis for axis, each in enumerate(labels) if each == label][:2]
            rest = [axis for axis in range(x.rank) if axis not in pair]
            size = b.same(x.shape[pair[0]], x.shape[pair[1]], "the axes of a diagonal differ in {}", x.shape)
            x = b.reshape(b.transpose(x, rest + pair), (*(x.shape[axis] for axis in rest), size * size))
            x = b.slice(x, -1, 0, size, size + 1)
            labels = [*(labels[axis] for axis in rest), label]
    return x, labels


def _summed(b: Context, term: Term, kept: set[str]) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return squeeze(b, b.reduce("sum", x, axes), axes), [label for label in labels if label in kept]


def _arranged(b: Context, term: Term, order: Sequence[str]) -> Value:
    return b.transpose(term[0], map(term[1].index, order))


def _contract(b: Context, left: Term, right: Term, needed: set[str]) -> Term:
    """One batched matrix product, which sums the shared labels that are not `needed` later."""
    left_labels, right_labels = left[1], right[1]
    left = _summed(b, left, needed | set(right_labels))
    right = _summed(b, right, needed | set(left_labels))
    shared = [label for label in left_labels if label in right_labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows = [label for label in left[1] if label not in shared]
    columns = [label for label in right[1] if label not in shared]
    x = _arranged(b, left, batch + rows + inner)
    y = _arranged(b, right, batch + inner + columns)
    start = len(batch)
    middle = len(batch) + len(rows)
    heights, widths = x.shape[start:middle], y.shape[start + len(inner) :]
    depths: tuple[Dim, ...] = b.broadcast_shape(x.shape[middle:], y.shape[start : start + len(inner)])
    x = b.broadcast(x, x.shape[:middle] + depths)
    y = b.broadcast(y, y.shape[:start] + depths + widths)
    if inner and not rows and not columns:  # dot products, which would leave a tile all but empty
        return b.reduce("sum", b.multiply(x, y), range(start, x.rank), keep=False), batch
    x = b.reshape(x, (*x.shape[:start], sizes.product(heights), sizes.product(depths)))
    y = b.reshape(y, (*y.shape[:start], sizes.product(depths), sizes.product(widths)))
    product = b.matmul(x, y) if inner else b.multiply(x, y)
    return b.reshape(product, product.shape[:start] + heights + widths), batch + rows + columns
