"""From nodes to steps: views become strides, and everything else gets the cheapest kernel that applies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.folding import elements
from cliffless.graph.formula import INT64
from cliffless.graph.model import Graph, Node, SourceNode, Value
from cliffless.graph.sizes import Dim, Shape
from cliffless.graph.tensors import only_renames
from cliffless.plan.placement import concat_parts, homes
from cliffless.plan.schedule import Action, Branch, Check, Choice, HostCall, Read, Repeat, Schedule
from cliffless.plan.stages import Stages
from cliffless.plan.steps import Step
from cliffless.plan.trips import with_trip_as_size
from cliffless.plan.views import View

StepsFor = Callable[[p.Primitive, Sequence[View], View], list[Step]]  # a primitive, its inputs and its output


def external(value: Value) -> View:
    return View.new(value.shape, value.dtype, external=True)


def _same_place(first: View, second: View) -> bool:
    strides_agree = all(a == b or size == 1 for a, b, size in zip(first.strides, second.strides, first.shape))
    return first.buffer is second.buffer and first.offset == second.offset and strides_agree


def _with_widening_told(primitive: p.Primitive, steps: list[Step]) -> list[Step]:
    """A product that reads more bytes than the file has is slow, whichever kernel does it."""
    head = primitive.head if isinstance(primitive, p.Fused) else primitive
    if not isinstance(head, p.MatMul) or not head.widened:
        return steps
    note = f"; the weights are widened to floats, since {head.widened}"
    return [replace(step, slow=True, reason=step.reason + note) if step.flops != 0 else step for step in steps]


class Lowering:
    """Lowers one graph. `steps_for` is the back end's part."""

    def __init__(self, graph: Graph, inputs: Sequence[View], steps_for: StepsFor):
        self._graph = graph
        self._steps_for = steps_for
        self._views = dict(zip(graph.inputs, inputs))
        stages = Stages(graph)
        self.schedule = Schedule(stages, list(map(external, graph.outputs)), [[] for _ in range(stages.last + 1)])
        self._homes = homes(graph, self.schedule.results, stages)
        self._actions: list[Action] = self.schedule.actions[0]  # of the stage that is being written
        self._sources: tuple[SourceNode, ...] = ()  # of the node that is being lowered
        self._required: set[Dim] = set()  # the conditions that have been checked so far

    def run(self) -> Schedule:
        for node in self._graph.nodes:
            self._actions = self.schedule.actions[self.schedule.stages.of_node[node]]
            self._sources = node.sources
            self._lower(node)
        self._actions = self.schedule.actions[-1]
        producers = self._graph.producers()
        for value, result in zip(self._graph.outputs, self.schedule.results):
            self._sources = producers[value].sources if value in producers else ()
            self._copy(self._view(value), result)
        return self.schedule

    def _view(self, value: Value) -> View:
        if value not in self._views:
            assert value.constant is not None
            self._views[value] = View.of_constant(value.constant)
        return self._views[value]

    def _perform(self, primitive: p.Primitive, inputs: Sequence[View], output: View) -> View:
        if output.count != 0:
            steps = self._steps_for(primitive, inputs, output)
            steps = [replace(step, sources=step.sources or self._sources) for step in steps]
            steps = _with_widening_told(primitive, steps)
            self._actions += [Choice(steps, output)] if any(step.conditions for step in steps) else steps
        return output

    def _copy(self, source: View, destination: View | None = None) -> View:
        destination = destination or View.new(source.shape, source.dtype)
        if not _same_place(source, destination):
            identity = p.Map(formula.operand(0, source.dtype))
            self._perform(identity, [replace(source, shape=destination.shape)], destination)
        return destination

    def _dense(self, view: View) -> View:
        return view if view.is_dense else self._copy(view)

    def as_size(self, value: Value) -> Dim:
        """A scalar's value, for the driver to decide by."""
        if (known := elements(value)) is not None:
            dim: Dim = known.item()
            return dim
        view = self._view(value)
        symbol = sizes.symbol("scalar", low=-sizes.INT64_MAX, high=sizes.INT64_MAX)
        if view.dtype != INT64:
            widening = p.Map(formula.cast(formula.operand(0, view.dtype), INT64))
            view = self._perform(widening, [view], View.new((), INT64))
        self._actions.append(Read([symbol], view))
        return symbol

    def _lower(self, node: Node) -> None:
        inputs = [self._view(value) for value in node.inputs]
        if node.primitive == p.Gather(0) and node.inputs[0].constant is not None:
            inputs[0].buffer.is_table = True
        outputs: Sequence[View] = ()
        match primitive := node.primitive:
            case p.Require(condition):
                self._required.add(condition)
                self._actions.append(Check(primitive, node.sources))
            case p.ReadSizes(symbols):
                self._actions.append(Read(symbols, self._dense(inputs[0])))
            case p.Host():
                outputs = list(map(external, node.outputs))
                self._actions.append(HostCall(primitive, list(map(self._dense, inputs)), outputs, node.sources))
            case p.If():
                outputs = self._branch(node, primitive, inputs)
            case p.Loop():
                outputs = self._repeat(node, primitive, inputs)
            case _:
                outputs = [self._compute(node, inputs)]
        self._views.update(zip(node.outputs, outputs))

    def _compute(self, node: Node, inputs: list[View]) -> View:
        shape = node.output.shape
        home = self._homes.get(node.output)
        match node.primitive:
            case p.Transpose(order):
                return inputs[0].transposed(order)
            case p.Slice() if only_renames(node, self._required):
                return inputs[0].renamed(shape)
            case p.Slice(starts, steps):
                return inputs[0].sliced(starts, shape, steps)
            case p.Broadcast():
                return inputs[0].broadcast(shape)
            case p.Reshape():
                return self._reshape(inputs[0], shape, home)
            case p.Concat():
                assert home is not None
                for value, part in concat_parts(node, home):
                    self._copy(self._view(value), part)
                return home
        return self._perform(node.primitive, inputs, home or View.new(shape, node.output.dtype))

    def _reshape(self, source: View, shape: Shape, home: View | None) -> View:
        """A change of strides if that will do, and otherwise a copy, straight into its home if it has one."""
        placed = home and home.reshaped(source.shape)
        if home and placed and _same_place(source, placed):
            return home
        if view := source.reshaped(shape):
            return view
        result = home if home and placed else View.new(shape, source.dtype)
        self._copy(source, result.reshaped(source.shape))
        return result

    def _inner(self, graph: Graph, inputs: Sequence[View]) -> Lowering:
        return Lowering(graph, inputs, self._steps_for)

    def _branch(self, node: Node, primitive: p.If, inputs: list[View]) -> list[View]:
        outer = inputs[1:]
        outputs = list(map(external, node.outputs))
        sides = self._inner(primitive.if_true, outer).run(), self._inner(primitive.if_false, outer).run()
        self._actions.append(Branch(self.as_size(node.inputs[0]), sides, outer, outputs))
        return outputs

    def _repeat(self, node: Node, loop: p.Loop, inputs: list[View]) -> list[View]:
        graph = loop.body
        count = loop.carried
        initial = node.inputs[2 : 2 + count]
        start = self._inner(Graph(initial, (), initial), inputs[2 : 2 + count]).run()
        trip = sizes.symbol("trip", high=sizes.INT64_MAX)
        carried = list(map(external, graph.inputs[1 : 1 + count]))
        nodes = with_trip_as_size(graph, trip, node.sources)
        inner = self._inner(Graph(graph.inputs[1:], nodes, graph.outputs[1:]), [*carried, *inputs[2 + count :]])
        body = inner.run()
        go_on = inner.as_size(graph.outputs[0])
        most_trips, condition = map(self.as_size, node.inputs[:2])
        outputs = list(map(external, node.outputs))
        self._actions.append(
            Repeat(loop, most_trips, condition, start, body, trip, go_on, carried, inputs[2:], outputs, node.sources)
        )
        return outputs
