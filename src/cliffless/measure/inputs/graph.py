"""A model file as a graph of named nodes, which the finder relates layers to and cuts pieces from."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

from cliffless.measure.inputs.specs import Feed, InputSpec


@dataclass(frozen=True)
class NamedNode:
    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class ModelGraph(ABC):
    """A model's main graph, in whichever format."""

    suffix: str

    def __init__(self, file: Path, inputs: list[InputSpec], outputs: list[str], nodes: list[NamedNode]) -> None:
        self.file = file
        self.inputs = inputs
        self.outputs = outputs
        self.by_name = {node.name: node for node in nodes}
        self.producer = {tensor: node for node in nodes for tensor in node.outputs}
        self.variable = {spec.name for spec in inputs}
        """The tensors that depend on an input."""
        self.nodes: list[NamedNode] = []
        """The nodes that depend on an input, in running order."""
        for node in self._sorted(nodes):
            if self.variable.intersection(node.inputs):
                self.variable.update(node.outputs)
                self.nodes.append(node)

    @property
    def is_dynamic(self) -> bool:
        """Whether any input's size or rank is left to the caller."""
        return any(spec.shape is None or spec.free_axes for spec in self.inputs)

    def parents(self, node: NamedNode) -> list[NamedNode]:
        return [self.producer[name] for name in node.inputs if name in self.producer and name in self.variable]

    def border(self, names: Collection[str]) -> tuple[list[str], list[str]]:
        """Return the tensors that enter a set of nodes, and those that leave it."""
        inside = [node for node in self.nodes if node.name in names]
        made = [tensor for node in inside for tensor in node.outputs]
        read = [tensor for node in inside for tensor in node.inputs if tensor in self.variable]
        wanted = {*self.outputs, *(tensor for node in self.nodes if node.name not in names for tensor in node.inputs)}
        entering = [tensor for tensor in dict.fromkeys(read) if tensor not in made]
        leaving = [tensor for tensor in made if tensor in wanted]
        return entering, leaving or made[-1:]

    def needed_for(self, outputs: Sequence[str], given: Collection[str]) -> set[str]:
        """Return the names of the nodes, constant ones too, that compute `outputs` from the tensors `given`."""
        names = set()
        waiting = list(outputs)
        while waiting:
            tensor = waiting.pop()
            node = self.producer.get(tensor)
            if node and tensor not in given and node.name not in names:
                names.add(node.name)
                waiting += node.inputs
        return names

    def with_named_nodes(self, folder: Path) -> Path:
        """Return a file of this model in which every node bears the name that it has here."""
        return self.file

    def descriptor(self, name: str, feed: Feed) -> str | None:
        """Return the benchdnn descriptor of a convolution whose input is in `feed`."""
        return None

    @abstractmethod
    def write_static(self, feed: Feed, file: Path) -> None:
        """Write the model with its inputs declared at the sizes of `feed`."""

    @abstractmethod
    def write_probe(self, tensors: Sequence[str], file: Path) -> None:
        """Write the model with these inner tensors as its outputs."""

    @abstractmethod
    def write_piece(self, names: Collection[str], feeds: Sequence[Feed], seeded: bool, file: Path) -> None:
        """Write some nodes as a model. `feeds` hold what enters them, and `seeded` replaces the weights."""

    def _sorted(self, nodes: list[NamedNode]) -> list[NamedNode]:
        place = {node.name: index for index, node in enumerate(nodes)}
        before = {node: [self.producer[name] for name in node.inputs if name in self.producer] for node in nodes}
        if all(place[parent.name] < place[node.name] for node, parents in before.items() for parent in parents):
            return nodes
        return list(TopologicalSorter(before).static_order())
