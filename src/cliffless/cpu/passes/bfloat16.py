"""Gives a network's layers weights in bfloat16, and stores the tensors between those layers in it too.

Every conversion goes into the formula of the node that reads or writes the tensor, so none is a step of its own.
`cpu.passes.rounding` decides what may be rounded.
"""

from __future__ import annotations

from dataclasses import replace

from cliffless.cpu.passes.chaining import NewTask
from cliffless.cpu.passes.noise import allow_noise
from cliffless.cpu.passes.rounding import Rounding, is_move
from cliffless.graph import bfloats
from cliffless.graph import formula as formulas
from cliffless.graph import primitives as p
from cliffless.graph.formula import BFLOAT16, FLOAT32, Formula
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.storage import with_last_step

_NARROWING = formulas.cast(formulas.operand(0, FLOAT32), BFLOAT16)


def _read(index: int, value: Value) -> Formula:
    operand = formulas.operand(index, value.dtype)
    return formulas.cast(operand, FLOAT32) if value.dtype == BFLOAT16 else operand


def converting(primitive: p.Primitive, inputs: list[Value], outputs: list[Value]) -> p.Primitive:
    """The primitive for inputs and outputs of which some have become bfloat16. A head widens its own inputs."""
    match primitive:
        case p.Map(formula):
            primitive = p.Map(formula.substitute([_read(index, value) for index, value in enumerate(inputs)]))
        case p.Fused(_, arity, epilogue):
            operands = [_read(index, value) for index, value in enumerate(inputs[arity:], start=1)]
            primitive = replace(primitive, epilogue=epilogue.substitute([formulas.operand(0, FLOAT32), *operands]))
        case p.Resample():
            return primitive  # its kernel stores whichever type it is given
    return with_last_step(primitive, len(inputs), _NARROWING) if outputs[0].dtype == BFLOAT16 else primitive


def use_bfloat16(graph: Graph, new_task: NewTask) -> Graph:
    rounding = Rounding(graph, new_task)
    tensors = {value: Value(BFLOAT16, value.shape, value.name) for value in rounding.stored_tensors()}
    constants: dict[Value, Value] = {}

    def rounded(value: Value) -> Value:
        """Layers that share a constant go on sharing it."""
        if value.constant is not None and value.dtype == FLOAT32 and value not in constants:
            constants[value] = Value(BFLOAT16, value.shape, value.name, bfloats.narrowed(value.constant))
        return constants.get(value, value)

    def retyped(node: Node) -> Node:
        inputs = [tensors.get(value, value) for value in node.inputs]
        outputs = [tensors.get(value, value) for value in node.outputs]
        if node in rounding.products:
            inputs[1] = rounded(inputs[1])
        if all(value.dtype != BFLOAT16 for value in (*inputs, *outputs)):
            return node
        if is_move(node):
            return replace(node, inputs=tuple(map(rounded, inputs)), outputs=tuple(outputs))
        return Node(converting(node.primitive, inputs, outputs), tuple(inputs), tuple(outputs), node.sources)

    return allow_noise(replace(graph, nodes=tuple(map(retyped, graph.nodes))), new_task)
