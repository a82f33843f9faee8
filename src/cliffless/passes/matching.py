"""Questions about the arithmetic that makes a value, for passes that run before maps are fused."""

from __future__ import annotations

from cliffless.graph import primitives as p
from cliffless.graph.model import Node, Value
from cliffless.passes.rewriting import Rewriter


def number(value: Value) -> float | None:
    return None if value.constant is None or value.constant.size != 1 else float(value.constant.item())


def arguments_of(node: Node | None, operation: str) -> list[tuple[Value, ...]]:
    """The ways to read a node as this one operation: none, one, or two if it commutes."""
    if node is None or not isinstance(node.primitive, p.Map):
        return []
    formula = node.primitive.formula
    if formula.operation != operation or any(part.operation != "operand" for part in formula.arguments):
        return []
    found = tuple(node.inputs[int(part.number)] for part in formula.arguments)
    return [found, found[::-1]] if operation in ("add", "mul") else [found]


def arguments(builder: Rewriter, value: Value, operation: str) -> list[tuple[Value, ...]]:
    return arguments_of(builder.producer(value), operation)


def multiple(builder: Rewriter, value: Value) -> tuple[Value, float] | None:
    """(x, factor) if `value` is x multiplied or divided by a number."""
    for operation in ("mul", "div"):
        for x, other in arguments(builder, value, operation):
            if factor := number(other):
                return x, factor if operation == "mul" else 1 / factor
    return None
