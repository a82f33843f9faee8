"""Compiles a model: passes, lowering, the memory plan, and machine code."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from cliffless.codegen.function import Routine, with_callees
from cliffless.codegen.objects import ObjectFiles, ObjectStore
from cliffless.compiler.backend import Backend, Progress
from cliffless.compiler.compilation import Compilation
from cliffless.compiler.driver import driver
from cliffless.compiler.unfinished import Unfinished
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.model import Graph, Model, Port, SourceNode, Value
from cliffless.graph.sizes import Size
from cliffless.passes.constants import Budget, compute_constants
from cliffless.passes.rewriting import everywhere
from cliffless.passes.vocabularies import look_up_at_inputs
from cliffless.plan.lowering import Lowering, external
from cliffless.plan.repeats import once_for_repeats
from cliffless.plan.schedule import Schedule, updated_inputs
from cliffless.plan.sequencer import Sequencer
from cliffless.plan.steps import Step
from cliffless.plan.task import Task
from cliffless.plan.views import View
from cliffless.runtime import abi
from cliffless.runtime.executor import Executor
from cliffless.runtime.program import Array, Json, Program
from cliffless.runtime.systems import system


def _port(port: Port, value: Value) -> Json:
    shape = None if port.shape is None else list(port.shape)
    return {"name": port.name, "type": port.type, "shape": shape, "details": port.details, "dtype": value.dtype.name}


def _input_port(sequencer: Sequencer, port: Port, value: Value) -> Json:
    """Takes a register for the input's address, and one after it for each axis."""
    holder = sequencer.new()
    for dim in value.shape:
        register = sequencer.new()
        if isinstance(dim, Size):
            sequencer.bind(dim, register)
    fixed = [None if isinstance(dim, Size) else dim for dim in value.shape]
    return _port(port, value) | {"dims": fixed, "nominal": list(map(sizes.nominal, value.shape)), "register": holder}


def _sequence(sequencer: Sequencer, schedule: Schedule, inputs: Sequence[View], ports: Sequence[Json]) -> None:
    """Writes the whole run. The caller provides the inputs, and each output once its shape is known."""

    def provide(stage: int, indices: list[int]) -> None:
        results = [schedule.results[index] for index in indices]
        arrays: list[Json] = [
            {"index": index, "shape": list(map(sequencer.size, result.shape)), "register": sequencer.new()}
            for index, result in zip(indices, results)
        ]
        if arrays or stage == 0:  # up to its first such event, a run reads no input
            sequencer.event(kind="outputs", arrays=arrays)
        for view, array in zip(results, arrays):
            sequencer.dereference(view.buffer, array["register"])
        if stage == 0:
            for view, port in zip(inputs, ports):
                sequencer.dereference(view.buffer, port["register"])

    sequencer.run(schedule, provide)
    sequencer.finish()


_one_at_a_time = threading.RLock()  # LLVM's context and the tables of interned sizes are shared


def _run_once(backend: Backend, store: ObjectStore | None, graph: Graph, most_bytes: int) -> list[Array]:
    """Compiles a graph that has no inputs for this machine, and runs it."""
    ports = tuple(Port(value.name, "", None) for value in graph.outputs)
    program = compile_model(
        Model(graph, (), ports), backend.local(), store=store, budget=Budget(memory=0, work=0)
    ).program
    return Executor(program, threads=1, limit=most_bytes).run([], [])


def _mark_left_to_run(steps: Sequence[Json], reasons: Mapping[SourceNode, str]) -> None:
    for step in steps:
        for source in map(SourceNode._make, step["nodes"]):
            if source in reasons:
                reason = f"each run repeats work on constants for {source}, since {reasons[source]}"
                step |= {"slow": True, "reason": reason}
                break


def compile_model(
    model: Model,
    backend: Backend,
    progress: Progress | None = None,
    dump: Callable[[str, Graph], None] | None = None,
    store: ObjectStore | None = None,
    choose: Callable[[Task], None] = Task.emit,
    budget: Budget | None = None,
) -> Compilation:
    """`dump` sees the graph after each pass. `choose` gives each task its steps, by default the cheapest."""
    model = look_up_at_inputs(model)
    graph = model.graph
    budget = budget or Budget.for_weights(model.weight_bytes)
    objects = ObjectFiles(backend.target, system.usable_cores(), store)

    def steps_for(primitive: p.Primitive, inputs: Sequence[View], output: View) -> list[Step]:
        task = backend.task(primitive, inputs, output)
        choose(task)
        routines = with_callees(step.code for step in task.steps if isinstance(step.code, Routine))
        objects.start(routine.text for routine in routines)  # LLVM works while later nodes are lowered
        return task.steps

    # Another device's tasks mark the buffers that the CPU must reach, and a caller's `choose` must see every task.
    shares_steps = backend.device == "cpu" and choose is Task.emit
    with _one_at_a_time:
        for transform in backend.passes():
            if transform is compute_constants:
                graph = compute_constants(graph, budget, partial(_run_once, backend, store))
            else:
                graph = everywhere(transform, graph)
            if dump:
                dump(transform.__name__, graph)
        inputs = list(map(external, graph.inputs))
        with objects:
            schedule = Lowering(graph, inputs, once_for_repeats(steps_for) if shares_steps else steps_for).run()
            sequencer = Sequencer(backend.alignment)
            ports = [_input_port(sequencer, port, value) for port, value in zip(model.inputs, graph.inputs)]
            _sequence(sequencer, schedule, inputs, ports)
            kernels = list({code.name: code for _, code in sequencer.calls}.values())
            image = backend.build(driver(backend), kernels, objects, progress)
            pool = backend.pool(objects)
    _mark_left_to_run(sequencer.steps, budget.left_to_run)
    for word, code in sequencer.calls:
        sequencer.words[word] = image.symbols[code.name][0]
    outputs = [_port(port, value) for port, value in zip(model.outputs, graph.outputs)]
    for result, source in updated_inputs(schedule, inputs).items():
        outputs[result]["updates"] = source
    program = Program(
        abi=abi.ABI_VERSION,
        target=backend.describe(),
        image=image,
        pool=pool,
        instructions=sequencer.words.tobytes(),
        registers=sequencer.registers.tobytes(),
        inputs=ports,
        outputs=outputs,
        events=sequencer.events,
        steps=sequencer.steps,
        metadata=model.metadata,
        weights=memoryview(b""),
        device=backend.device,
        system=backend.target.system,
        spare_bytes=sequencer.weights.spare.size,
    )
    unfinished = Unfinished(program, sequencer.weights)
    return Compilation(unfinished, graph, driver(backend), kernels, sequencer.arenas, sequencer.conditions)
