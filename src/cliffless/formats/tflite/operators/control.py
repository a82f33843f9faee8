"""The operators that run other subgraphs, and those that read and assign resources."""

from __future__ import annotations

from collections.abc import Sequence

from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.registry import operator
from cliffless.formats.tflite.schema import SECOND_OPTIONS
from cliffless.formats.tflite.variables import resource_name
from cliffless.graph.formula import INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant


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


@operator("CALL_ONCE")
def set_up(b: Importer) -> list[Value]:
    """The reader has run its subgraph already."""
    return []


@operator("VAR_HANDLE", raw=True)
def handle_of(b: Importer) -> Value:
    b.variable_names[b.operator.outputs[0]] = resource_name(b.operator)
    return constant(0, INT64)


@operator("READ_VARIABLE", raw=True)
def read_variable(b: Importer, handle: Value) -> Value:
    name = b.variable_name(b.operator.inputs[0])
    return b.variables.get(name) or b.fail(f"{name} is read, but nothing assigns it")


@operator("ASSIGN_VARIABLE", raw=True)
def assign_variable(b: Importer, handle: Value, value: Value) -> list[Value]:
    b.assign(b.operator.inputs[0], value)
    return []
