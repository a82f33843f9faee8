"""The operators that run other subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.registry import operator
from cliffless.formats.tflite.schema import SECOND_OPTIONS
from cliffless.graph.model import Value


@operator("IF", 92, raw=True)
def branch(b: Importer, condition: Value, *arguments: Value, if_true: int = 0, if_false: int = 0) -> list[Value]:
    return b.branch(condition, lambda: b.call(if_true, arguments), lambda: b.call(if_false, arguments))


@operator("WHILE", 93, raw=True)
def repeat(b: Importer, *initial: Value, test: int = 0, body: int = 0) -> list[Value]:
    def go_on(carried: Sequence[Value]) -> Value:
        (condition,) = b.call(test, carried)
        return condition

    def trip(_: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        results = b.call(body, carried)
        return go_on(results), results, []

    return b.loop(None, go_on(initial), initial, trip)


@operator("STABLEHLO_COMPOSITE", SECOND_OPTIONS + 21, raw=True)
def composite(b: Importer, *arguments: Value) -> list[Value]:
    """A named operator that carries its definition as a subgraph."""
    return b.call(b.operator.options.number(1, "i"), arguments)
