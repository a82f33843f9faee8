"""What ONNX and TFLite files have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np

from cliffless.measure.inputs.feeds import Array, Feed, InputSpec


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class ModelGraph(ABC):
    """A model's main graph. `nodes` holds, in running order, those that depend on an input."""

    suffix: str

    def __init__(self, file: Path, inputs: list[InputSpec], outputs: list[str], nodes: list[Node]) -> None:
        self.file, self.inputs, self.outputs = file, inputs, outputs
        self.by_name = {node.name: node for node in nodes}
        self.producer = {tensor: node for node in nodes for tensor in node.outputs}
        self.variable = {spec.name for spec in inputs}
        self.nodes: list[Node] = []
        for node in self._sorted(nodes):
            if self.variable.intersection(node.inputs):
                self.variable.update(node.outputs)
                self.nodes.append(node)

    def parents(self, node: Node) -> list[Node]:
        return [self.producer[name] for name in node.inputs if name in self.producer and name in self.variable]

    def border(self, names: Collection[str]) -> tuple[list[str], list[str]]:
        """Return the tensors that enter a set of nodes, and those that leave it."""
        inside = [node for node in self.nodes if node.name in names]
        made = [tensor for node in inside for tensor in node.outputs]
        read = [tensor for node in inside for tensor in node.inputs if tensor in self.variable]
        wanted = {*self.outputs, *(tensor for node in self.nodes if node.name not in names for tensor in node.inputs)}
        entering = [tensor for tensor in dict.fromkeys(read) if tensor not in made]
        return entering, [tensor for tensor in made if tensor in wanted] or made[-1:]

    def needed_for(self, outputs: Sequence[str], given: Collection[str]) -> set[str]:
        """Return the names of the nodes, constant ones too, that compute `outputs` from the tensors `given`."""
        names, waiting = set(), list(outputs)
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

    def _sorted(self, nodes: list[Node]) -> list[Node]:
        place = {node.name: index for index, node in enumerate(nodes)}
        before = {node: [self.producer[name] for name in node.inputs if name in self.producer] for node in nodes}
        if all(place[parent.name] < place[node.name] for node, parents in before.items() for parent in parents):
            return nodes
        return list(TopologicalSorter(before).static_order())


def seeded_like(array: Array, rng: np.random.Generator) -> Array:
    """Return noise that keeps only an array's shape, type, sign and power of two."""
    if not array.size:
        return array
    positive = bool(array.min() >= 0)
    if array.dtype.kind == "f":
        magnitude = float(np.nan_to_num(np.abs(array, dtype=np.float64), posinf=0).mean())
        scale = 2.0 ** np.round(np.log2(magnitude)) if magnitude else 1.0
        noise = rng.uniform(0.5, 1.5, array.shape) if positive else rng.standard_normal(array.shape)
        return np.asarray(noise * scale, array.dtype)
    high = 2 ** int(np.log2(max(int(array.max()), 1))) if array.dtype.itemsize > 1 else 127
    return np.asarray(rng.integers(0 if positive else -high, high, array.shape, endpoint=True), array.dtype)
