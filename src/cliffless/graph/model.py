"""Values, nodes and graphs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from cliffless.graph.formula import Array, DType, type_name
from cliffless.graph.sizes import Dim, Shape, product

if TYPE_CHECKING:
    from cliffless.graph.primitives import Primitive


@dataclass(eq=False, repr=False)
class Value:
    """A tensor. It is a constant, a graph's input, or the output of one node."""

    dtype: DType
    shape: Shape
    name: str = ""
    constant: Array | None = None
    symbolic: Array | None = None  # its elements as `Dim` objects, where they follow from sizes
    widened: str = ""  # for weights that are wider than the file stores them, the reason

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Dim:
        return product(self.shape)

    def __repr__(self) -> str:
        return f"{type_name(self.dtype)}[{','.join(map(str, self.shape))}]"


class SourceNode(NamedTuple):
    """A node of the user's model, for errors and profiles."""

    name: str
    operator: str

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.operator})"


@dataclass(eq=False, frozen=True)
class Node:
    primitive: Primitive
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    sources: tuple[SourceNode, ...] = ()  # the main one first

    @property
    def output(self) -> Value:
        (output,) = self.outputs
        return output


@dataclass(eq=False, frozen=True)
class Graph:
    """Nodes in an order in which they can run.

    Each axis of a model's input is an `int`, which is enforced, or a symbol of its own. The last
    inputs of a subgraph stand for the outer values that it reads, which its node passes by position.
    """

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]

    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    def readers(self) -> dict[Value, list[Node | None]]:
        """The distinct nodes that read each value. None stands for the graph's caller."""
        readers: dict[Value, list[Node | None]] = {value: [None] for value in self.outputs}
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                readers.setdefault(value, []).append(node)
        return readers


@dataclass(frozen=True)
class Port:
    """An input or output as the user sees it."""

    name: str
    type: str  # as ONNX Runtime spells it, such as "tensor(float)"
    shape: tuple[int | str | None, ...] | None  # as declared
    details: dict[str, object] = field(default_factory=dict)  # JSON that a format adds, such as quantisation


@dataclass(frozen=True)
class Model:
    """What a format reads from a file: a graph, with a port for each of its inputs and outputs."""

    graph: Graph
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    metadata: dict[str, object] = field(default_factory=dict)  # JSON, stored with the compiled program
    weight_bytes: int = 0  # as its file holds them. What a compile may spend on constants goes with this.
