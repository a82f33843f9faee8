"""Compiles a model: passes, lowering, the memory plan, and machine code."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from cliffless.codegen.function import Routine
from cliffless.compiler.backend import Backend, Progress
from cliffless.compiler.driver import driver
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.model import Graph, Model, Port, Value
from cliffless.graph.sizes import Dim, Size
from cliffless.passes.rewriting import everywhere
from cliffless.plan import arena
from cliffless.plan.instructions import Operation
from cliffless.plan.lowering import Lowering, external
from cliffless.plan.schedule import Schedule
from cliffless.plan.sequencer import Sequencer
from cliffless.plan.steps import THREADS, Code, Step
from cliffless.plan.task import Task
from cliffless.plan.views import View
from cliffless.runtime import abi
from cliffless.runtime.program import Json, Program
from cliffless.runtime.systems import system

Shapes = Mapping[str, Sequence[int]] | Sequence[Sequence[int]]


@dataclass(frozen=True)
class Compilation:
    program: Program
    graph: Graph
    driver: Routine
    kernels: list[Code]  # each distinct one, in the order of the steps
    arenas: list[list[arena.Slot]]

    def _evaluator(self, shapes: Shapes, threads: int) -> Callable[[Dim], int]:
        """Inputs are given in order or by name. Those left out, and sizes that come from data, are nominal."""
        if isinstance(shapes, Mapping):
            shapes = [shapes.get(port["name"], port["nominal"]) for port in self.program.inputs]
        pairs = [pair for value, shape in zip(self.graph.inputs, shapes) for pair in zip(value.shape, shape)]
        symbols = {THREADS: threads} | {dim: size for dim, size in pairs if isinstance(dim, Size)}
        return lambda dim: max(sizes.evaluate(dim, symbols), 0)

    def arena_bytes(self, shapes: Shapes, threads: int) -> int:
        return sum(arena.height(slots, self._evaluator(shapes, threads)) for slots in self.arenas)

    def peak_live_bytes(self, shapes: Shapes, threads: int) -> int:
        return sum(arena.peak_live(slots, self._evaluator(shapes, threads)) for slots in self.arenas)


def _port(port: Port, value: Value) -> Json:
    shape = None if port.shape is None else list(port.shape)
    return {"name": port.name, "type": port.type, "shape": shape, "details": port.details, "dtype": value.dtype.name}


def _sequence(sequencer: Sequencer, model: Model, schedule: Schedule, inputs: Sequence[View]) -> list[Json]:
    """Writes the whole run, with its inputs and outputs, and returns the inputs' descriptions."""
    ports = []
    for port, value in zip(model.inputs, model.graph.inputs):
        holder, *axes = (sequencer.new() for _ in range(value.rank + 1))
        for dim, register in zip(value.shape, axes):
            if isinstance(dim, Size):
                sequencer.bind(dim, register)
        dims = [None if isinstance(dim, Size) else dim for dim in value.shape]
        ports.append(
            _port(port, value) | {"dims": dims, "nominal": list(map(sizes.nominal, value.shape)), "register": holder}
        )

    def provide(stage: int, indices: list[int]) -> None:
        results = [schedule.results[index] for index in indices]
        arrays = [
            {"index": index, "shape": list(map(sequencer.size, result.shape)), "register": sequencer.new()}
            for index, result in zip(indices, results)
        ]
        if arrays or stage == 0:  # up to its first such event, a run reads no input
            sequencer.event(kind="outputs", arrays=arrays)
        for view, described in [*zip(results, arrays), *(zip(inputs, ports) if stage == 0 else ())]:
            sequencer.dereference(view.buffer, described["register"])  # type: ignore[arg-type]

    sequencer.run(schedule, provide)
    sequencer.emit(Operation.FINISH)
    return ports


def _gather_weights(sequencer: Sequencer) -> memoryview:
    memory = system.private_memory(sequencer.weight_bytes, huge_pages=True)
    for buffer, offset in sequencer.weights.items():
        buffer.write_constant(memoryview(memory), offset)
    return memoryview(memory)[: sequencer.weight_bytes]


_one_at_a_time = threading.RLock()  # LLVM's context and the tables of interned sizes are shared


def compile_model(
    model: Model,
    backend: Backend,
    progress: Progress | None = None,
    dump: Callable[[str, Graph], None] | None = None,
    choose: Callable[[Task], None] = Task.emit,
) -> Compilation:
    """`dump` sees the graph after each pass. `choose` gives each task its steps, by default the cheapest."""
    graph = model.graph

    def steps_for(primitive: p.Primitive, inputs: Sequence[View], output: View) -> list[Step]:
        task = backend.task(primitive, inputs, output)
        choose(task)
        return task.steps

    with _one_at_a_time:
        for transform in backend.passes():
            graph = everywhere(transform, graph)
            if dump:
                dump(transform.__name__, graph)
        inputs = list(map(external, graph.inputs))
        schedule = Lowering(graph, inputs, steps_for).run()
        sequencer = Sequencer(backend.alignment)
        ports = _sequence(sequencer, model, schedule, inputs)
        kernels = list({code.name: code for _, code in sequencer.calls}.values())
        image = backend.build(driver(backend), kernels, progress)
        pool = backend.pool()
    for word, code in sequencer.calls:
        sequencer.words[word] = image.symbols[code.name][0]
    program = Program(
        abi=abi.ABI_VERSION,
        target=backend.describe(),
        image=image,
        pool=pool,
        instructions=sequencer.words.tobytes(),
        registers=sequencer.registers.tobytes(),
        inputs=ports,
        outputs=[_port(port, value) for port, value in zip(model.outputs, graph.outputs)],
        events=sequencer.events,
        steps=sequencer.steps,
        metadata=model.metadata,
        weights=_gather_weights(sequencer),
    )
    return Compilation(program, graph, driver(backend), kernels, sequencer.arenas)
