"""What a TFLite file says of all its tensors. A compiled program knows only its inputs and outputs."""

from __future__ import annotations

from contextlib import suppress

from cliffless.errors import InputError, UnsupportedError
from cliffless.formats.tflite import tensors
from cliffless.formats.tflite.reader import parse_any, port_of
from cliffless.formats.tflite.schema import Subgraph
from cliffless.runtime.program import Array, Json
from cliffless.session.source import Source
from cliffless.session.subgraphs import require_model


class StoredTensors:
    def __init__(self, source: Source):
        require_model(source, "show its inner tensors")
        self.subgraphs = parse_any(source.read()).subgraphs

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self.subgraphs):
            raise InputError(f"there is no subgraph {index}; the model has {len(self.subgraphs)}")
        return self.subgraphs[index]

    def ports(self, subgraph: int) -> dict[int, Json]:
        """By index, each tensor whose type an array can have."""
        ports = {}
        for tensor in self._subgraph(subgraph).tensors:
            with suppress(UnsupportedError):
                ports[tensor.index] = vars(port_of(tensor))
        return ports

    def computed(self, subgraph: int) -> tuple[str, ...]:
        """The names of the tensors that operators give, other than the subgraph's outputs."""
        ports, graph = self.ports(subgraph), self._subgraph(subgraph)
        given = [tensor for operator in graph.operators for tensor in operator.outputs if tensor not in graph.outputs]
        return tuple(dict.fromkeys(tensor.label for tensor in given if tensor.index in ports))

    def constant(self, subgraph: int, index: int) -> Array:
        listed = self._subgraph(subgraph).tensors
        if not 0 <= index < len(listed):
            raise InputError(f"there is no tensor {index}; the subgraph has {len(listed)}")
        if (array := tensors.elements(listed[index])) is None:
            raise InputError(
                f"tensor {index} ({listed[index].name!r}) is an inner one, which is not kept;"
                " pass experimental_preserve_all_tensors=True to Interpreter"
            )
        return array.astype(tensors.port_type(listed[index]))
