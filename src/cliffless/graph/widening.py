"""What a `Widen` node holds, and what it comes to."""

from __future__ import annotations

from cliffless.graph import primitives as p
from cliffless.graph.evaluate import stored_matrix
from cliffless.graph.model import Node, Value
from cliffless.graph.recorder import constant
from cliffless.graph.stored import StoredMatrix


def matrix_of(node: Node) -> StoredMatrix:
    assert isinstance(node.primitive, p.Widen)
    arrays = [value.constant for value in node.inputs if value.constant is not None]
    return stored_matrix(node.primitive.coding, node.output.shape, arrays)


def widened_constant(node: Node) -> Value:
    matrix = matrix_of(node)
    result = constant(matrix.widened() if node.output.dtype.kind == "f" else matrix.numbers(), node.output.dtype)
    result.widened = f"no kernel takes a matrix of {matrix.coding} in the way that the model uses this one"
    return result
