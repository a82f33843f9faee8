"""Replaces every node that depends on constants alone by its result.

The builder has folded what is cheap as a model was read. This takes the rest: what follows a dequantisation, and
what is too large or too slow for NumPy, which runs once as native steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cliffless.errors import CliffError
from cliffless.graph import primitives as p
from cliffless.graph.folding import fold_constants
from cliffless.graph.formula import Array
from cliffless.graph.model import Graph, Node, SourceNode, Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import nominal
from cliffless.graph.work import is_repeatable, subgraphs, work_of

# Each limit has a part that any model gets, and a part for each byte of its weights.
_BYTES, _BYTES_PER_BYTE = 2**28, 16
_WORK, _WORK_PER_BYTE = 2**33, 2**10
_PROGRAM_WORK = 2**27  # what a native program is charged, so that their number is limited too
_PRODUCTS = (p.MatMul, p.Convolution, p.TransposedConvolution)

Native = Callable[[Graph, int], Sequence[Array]]  # runs a graph that has no inputs, in at most so many bytes


@dataclass
class Budget:
    """What one compile may still spend on constants, and what it had to leave to the run."""

    memory: float = _BYTES
    work: float = _WORK
    left_to_run: dict[SourceNode, str] = field(default_factory=dict)  # with the reason

    @classmethod
    def for_weights(cls, size: int) -> Budget:
        return cls(_BYTES + _BYTES_PER_BYTE * size, _WORK + _WORK_PER_BYTE * size)


def compute_constants(graph: Graph, budget: Budget | None = None, native: Native | None = None) -> Graph:
    """Takes the subgraphs too. Without `native`, only what NumPy can do is computed."""
    return _Computation(graph, budget or Budget(), native, {}).run()


def _bytes(value: Value) -> int:
    return nominal(value.count) * value.dtype.itemsize


def _sources(node: Node) -> Iterator[SourceNode]:
    yield from node.sources
    for graph in subgraphs(node):
        for inner in graph.nodes:
            yield from _sources(inner)


def _is_weights(value: Value, reader: Node | None) -> bool:
    head = reader and (reader.primitive.head if isinstance(reader.primitive, p.Fused) else reader.primitive)
    return reader is not None and isinstance(head, _PRODUCTS) and reader.inputs[1] is value


class _Computation:
    """The pass on one graph. `given` holds the constants that stand for some of its inputs."""

    def __init__(self, graph: Graph, budget: Budget, native: Native | None, given: Mapping[Value, Value]):
        self._graph, self._budget, self._native = graph, budget, native
        self._constants = dict(given)
        self._readers = graph.readers()  # loses the nodes that are computed here
        self._charged: dict[Value, int] = {}  # the bytes of the results that are still needed
        self._pending: dict[Value, Node] = {}  # the results that native steps are to give
        self._ready: dict[Node, Node] = {}  # their nodes, which hold on to the constants that they read
        self._done: set[Node] = set()
        self._declined: set[Value] = set()

    def run(self) -> Graph:
        for node in self._graph.nodes:
            if all(map(self._is_constant, node.inputs)) and is_repeatable(node):
                self._take(node)
        if self._pending:
            self._run_pending()
        nodes = [self._with_constants(node) for node in self._graph.nodes if node not in self._done]
        return Graph(self._graph.inputs, tuple(map(self._descend, nodes)), self._replaced(self._graph.outputs))

    def _is_constant(self, value: Value) -> bool:
        known = self._constants, self._pending, self._declined
        return value.constant is not None or any(value in values for values in known)

    def _replaced(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(self._constants.get(value, value) for value in values)

    def _with_constants(self, node: Node) -> Node:
        node = self._ready.get(node, node)
        inputs = self._replaced(node.inputs)
        return node if inputs == node.inputs else replace(node, inputs=inputs)

    def _is_stride(self, node: Node) -> bool:
        """A broadcast costs a run nothing, unless a product has to pack it."""
        return isinstance(node.primitive, p.Broadcast) and not any(
            _is_weights(node.output, reader) for reader in self._readers.get(node.output, ())
        )

    def _take(self, node: Node) -> None:
        budget, ready = self._budget, self._with_constants(node)
        size = 0 if self._is_stride(node) else sum(map(_bytes, node.outputs))
        work = 0 if self._is_stride(node) else work_of(ready)
        if not self._declined.isdisjoint(node.inputs):
            return self._decline(node, "what it reads was not computed when compiling")
        if size > budget.memory:
            return self._decline(node, f"its {size:,} bytes are past the limit on constants computed when compiling")
        if work + _PROGRAM_WORK > budget.work:
            return self._decline(node, "its work is past the limit on constants computed when compiling")
        if not self._is_stride(node) and (folded := self._fold(ready)) is not None:
            self._constants[node.output] = constant(folded)
            self._done.add(node)
        else:
            self._pending.update(dict.fromkeys(node.outputs, node))
            self._ready[node] = ready
        budget.work -= work
        if not self._is_stride(node):
            self._charge(node)
        return None

    @staticmethod
    def _fold(node: Node) -> Array | None:
        if subgraphs(node) or isinstance(node.primitive, p.Host):
            return None
        return fold_constants(node.primitive, node.inputs, node.output.shape, node.output.dtype)

    def _charge(self, node: Node) -> None:
        """A result counts until its last reader is computed."""
        for value in node.outputs:
            self._charged[value] = _bytes(value)
            self._budget.memory -= _bytes(value)
        for value in set(node.inputs).intersection(self._charged):
            self._readers[value].remove(node)
            if not self._readers[value]:
                self._budget.memory += self._charged.pop(value)
                if node in self._done:
                    self._constants.pop(value, None)

    def _decline(self, node: Node, reason: str) -> None:
        self._declined.update(node.outputs)
        if self._is_stride(node):
            return
        sources = list(_sources(node))
        if isinstance(node.primitive, p.VIEWS):  # it has no step of its own
            readers = filter(None, self._readers.get(node.output, ()))
            sources += [source for reader in readers for source in reader.sources]
        for source in sources:
            self._budget.left_to_run.setdefault(source, reason)

    def _run_pending(self) -> None:
        nodes = list(dict.fromkeys(self._pending.values()))
        computed = {node for node in nodes if not self._is_stride(node)}
        if not computed:
            return
        wanted = self._read_by_run(computed)
        program = Graph((), tuple(map(self._with_constants, nodes)), tuple(wanted))
        room = int(self._budget.memory + sum(map(_bytes, wanted)))
        self._budget.work -= _PROGRAM_WORK
        try:
            if self._native is None:
                raise CliffError("this machine cannot run generated code")
            results = self._native(program, 2 * room)  # the results, and as much again to work in
        except CliffError as error:  # such as a bad index, which is for the run that reaches it to report
            for node in nodes:
                self._decline(node, f"it could not be computed when compiling: {error}")
            return
        self._constants.update(zip(wanted, map(constant, results)))
        self._done |= computed

    def _read_by_run(self, computed: set[Node]) -> list[Value]:
        """The results of these nodes that others read. Broadcasts that only they read go with them."""
        read = dict.fromkeys(self._graph.outputs)
        for node in reversed(self._graph.nodes):
            if self._is_stride(node) and node.output in self._pending and node.output not in read:
                computed.add(node)
            if node not in computed and node not in self._done:
                read.update(dict.fromkeys(node.inputs))
        return [value for value in read if self._pending.get(value) in computed]

    def _descend(self, node: Node) -> Node:
        """A subgraph takes the constants among its outer values as its own."""
        if not subgraphs(node):
            return node
        primitive = node.primitive
        own = 2 + primitive.carried if isinstance(primitive, p.Loop) else 1
        outer = node.inputs[own:]

        def computed(graph: Graph) -> Graph:
            pairs = zip(graph.inputs[len(graph.inputs) - len(outer) :], outer)
            given = {inner: value for inner, value in pairs if value.constant is not None}
            graph = _Computation(graph, self._budget, self._native, given).run()
            return replace(graph, inputs=tuple(value for value in graph.inputs if value not in given))

        graphs = list(map(computed, subgraphs(node)))
        primitive = replace(primitive, body=graphs[0]) if isinstance(primitive, p.Loop) else p.If(*graphs)
        inputs = (*node.inputs[:own], *(value for value in outer if value.constant is None))
        return replace(node, primitive=primitive, inputs=inputs)
