"""Compiles a model: passes, lowering, the memory plan, LLVM, and linking."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from cliffless.codegen.function import Routine
from cliffless.codegen.machine import object_files
from cliffless.codegen.targets import TARGETS, Target
from cliffless.compiler import arena
from cliffless.compiler.chaining import form_chains
from cliffless.compiler.driver import Operation, driver
from cliffless.compiler.linker import link
from cliffless.compiler.lowering import Lowering, external
from cliffless.compiler.schedule import Schedule
from cliffless.compiler.sequencer import Sequencer
from cliffless.compiler.workers import worker
from cliffless.errors import InputError
from cliffless.graph import sizes
from cliffless.graph.model import Graph, Model, Port, Value
from cliffless.graph.sizes import Dim, Size
from cliffless.kernels.catalogue import ALGORITHMS
from cliffless.kernels.task import Task
from cliffless.kernels.views import View
from cliffless.kernels.writer import THREADS
from cliffless.passes.pipeline import PASSES
from cliffless.passes.rewriting import everywhere
from cliffless.runtime import abi
from cliffless.runtime.cpu import host_features, host_target_name
from cliffless.runtime.program import Image, Json, Program
from cliffless.runtime.systems import system

_ROUTINES_PER_THREAD, _MOST_THREADS = 4, 6  # past that many, the part under llvmlite's lock sets the pace
Progress = Callable[[int, int], None]
Shapes = Mapping[str, Sequence[int]] | Sequence[Sequence[int]]


@dataclass(frozen=True)
class Options:
    target: Target
    disabled: frozenset[str] = frozenset()  # names of algorithms, or of families such as "winograd"

    def __post_init__(self) -> None:
        known = {name for each in ALGORITHMS for name in (each.name, each.name.rstrip("0123456789"))}
        if unknown := sorted(self.disabled - known):
            raise InputError(f"there is no algorithm {unknown[0]!r} to disable. There are {', '.join(sorted(known))}")


@dataclass(frozen=True)
class Compilation:
    program: Program
    graph: Graph
    routines: list[Routine]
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


def host_target() -> Target:
    return replace(TARGETS[host_target_name()], features=host_features())


def with_callees(routines: Iterable[Routine]) -> list[Routine]:
    """Each distinct routine once, after those that it calls."""
    return list(
        {each.name: each for routine in routines for each in (*with_callees(routine.callees), routine)}.values()
    )


def build_image(routines: Iterable[Routine], target: Target, progress: Progress | None = None) -> Image:
    routines, objects = with_callees(routines), []
    threads = max(min(len(routines) // _ROUTINES_PER_THREAD, _MOST_THREADS, system.usable_cores()), 1)
    for code in object_files([routine.text for routine in routines], target, threads):
        objects.append(code)
        if progress:
            progress(len(objects), len(routines))
    return link(objects, arm=target.is_arm)


def _port(port: Port, value: Value) -> Json:
    shape = None if port.shape is None else list(port.shape)
    return {"name": port.name, "type": port.type, "shape": shape, "details": port.details, "dtype": value.dtype.name}


def _sequence(model: Model, schedule: Schedule, inputs: Sequence[View]) -> tuple[Sequencer, list[Json]]:
    sequencer, ports = Sequencer(), []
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
    return sequencer, ports


def _gather_weights(sequencer: Sequencer) -> memoryview:
    memory = system.private_memory(sequencer.weight_bytes, huge_pages=True)
    for buffer, offset in sequencer.weights.items():
        buffer.write_constant(memoryview(memory), offset)
    return memoryview(memory)[: sequencer.weight_bytes]


_one_at_a_time = threading.RLock()  # LLVM's context and the tables of interned sizes are shared


def compile_model(
    model: Model,
    options: Options,
    progress: Progress | None = None,
    dump: Callable[[str, Graph], None] | None = None,
    choose: Callable[[Task], None] = Task.emit,
) -> Compilation:
    """`dump` sees the graph after each pass. `choose` gives each task its steps, by default the cheapest."""
    target, graph = options.target, model.graph

    def emit(task: Task) -> None:
        task.disabled = options.disabled
        choose(task)

    def chain_layers(graph: Graph) -> Graph:
        return form_chains(graph, target, options.disabled)

    with _one_at_a_time:
        for transform in [*PASSES, chain_layers]:
            graph = everywhere(transform, graph)
            if dump:
                dump(transform.__name__, graph)
        inputs = list(map(external, graph.inputs))
        sequencer, ports = _sequence(model, Lowering(graph, inputs, target, emit).run(), inputs)
        routines = with_callees([driver(target), *(routine for _, routine in sequencer.calls)])
        image, pool = build_image(routines, target, progress), build_image([worker(target)], target)
    for word, routine in sequencer.calls:
        sequencer.words[word] = image.symbols[routine.name][0]
    program = Program(
        abi=abi.ABI_VERSION,
        target={"name": target.name, "cpu": target.cpu, "features": list(target.features)},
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
    return Compilation(program, graph, routines, sequencer.arenas)
