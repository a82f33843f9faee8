"""Groups neighbouring layers into one node wherever a kernel offers to run them together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.sizes import nominal
from cliffless.passes.rewriting import merged
from cliffless.passes.storage import head_of
from cliffless.plan.task import Task
from cliffless.plan.views import View

_LONGEST = 3
NewTask = Callable[[p.Primitive, Sequence[View], View], Task]


def chain(nodes: list[Node]) -> Node:
    """In profiles, the main node is the convolution of most groups, as the others are scheduled around it."""
    inputs = nodes[0].inputs[0], *(value for node in nodes for value in node.inputs[1:])
    main = max(nodes, key=_groups)
    sources = merged(main.sources, *(node.sources for node in nodes))
    return Node(p.Chain(tuple(nodes)), inputs, nodes[-1].outputs, sources)


def _groups(node: Node) -> int:
    head = head_of(node)
    return head.groups if isinstance(head, p.Convolution) else 0


def _dense_view(value: Value) -> View:
    return View.new(value.shape, value.dtype) if value.constant is None else View.of_constant(value.constant)


def task_of(node: Node, new_task: NewTask) -> Task:
    """The node's task if all its tensors were dense, which serves to ask what kernels would do."""
    return new_task(node.primitive, [_dense_view(value) for value in node.inputs], _dense_view(node.output))


def form_chains(graph: Graph, new_task: NewTask) -> Graph:
    readers = graph.readers()

    def follower(node: Node) -> Node | None:
        reader, *others = readers.get(node.output, [None])
        if others or reader is None or node.output in reader.inputs[1:]:
            return None
        return reader if isinstance(head_of(reader), p.Convolution | p.Pool) else None

    def is_offered(node: Node) -> bool:
        task = task_of(node, new_task)
        names = [each.name for each in task.algorithms() if each.primitive is p.Chain and each.name != "unchained"]
        return any(task.cycles(name) is not None for name in names)

    def offers(node: Node) -> Iterator[Node]:
        """The chains that may begin here, longest first."""
        members = [node]
        while len(members) < _LONGEST and (following := follower(members[-1])):
            members.append(following)
        return filter(is_offered, (chain(members[:length]) for length in range(len(members), 1, -1)))

    def ends_well(found: Node) -> bool:
        """A layer that widens had better begin the next chain, which then keeps its output from memory."""
        assert isinstance(found.primitive, p.Chain)
        last = found.primitive.nodes[-1]
        return nominal(last.output.count) <= nominal(last.inputs[0].count) or next(offers(last), None) is None

    becomes: dict[Node, Node | None] = {}  # a chain takes the place of its last node
    for node in graph.nodes:
        if node in becomes or not node.inputs or not isinstance(head_of(node), p.Convolution | p.Map):
            continue
        if found := next(filter(ends_well, offers(node)), None):
            assert isinstance(found.primitive, p.Chain)
            *earlier, last = found.primitive.nodes
            becomes |= dict.fromkeys(earlier)
            becomes[last] = found
    return replace(graph, nodes=tuple(kept for node in graph.nodes if (kept := becomes.get(node, node))))
