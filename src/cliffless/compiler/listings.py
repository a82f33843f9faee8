"""The compiler's stages as files that people and LLVM's tools can read."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from cliffless.codegen.function import Routine, with_callees
from cliffless.codegen.machine import emit_module, optimised_module
from cliffless.codegen.targets import Target
from cliffless.compiler.compilation import Compilation
from cliffless.errors import InputError
from cliffless.escaping import printable
from cliffless.graph.model import Graph, Node, Value
from cliffless.runtime.program import Json


class _Printer:
    """Values are numbered as they appear, so that two dumps can be compared line by line."""

    def __init__(self) -> None:
        self._names: dict[Value, str] = {}

    def define(self, value: Value) -> str:
        name = self._names.setdefault(value, f"%{len(self._names)}")
        return f"{name}: {value}" + (f" {value.name!r}" if value.name else "")

    def use(self, value: Value) -> str:
        if value.constant is not None:
            return f"constant {value}" + (f" {value.constant.ravel().tolist()}" if value.constant.size <= 4 else "")
        return self._names.get(value) or self.define(value)

    def graph(self, title: str, graph: Graph) -> Iterator[str]:
        yield f"{title}({', '.join(map(self.define, graph.inputs))})"
        for node in graph.nodes:
            yield from (f"  {line}" for line in self.node(node))
        yield f"  return {', '.join(map(self.use, graph.outputs))}"

    def node(self, node: Node) -> Iterator[str]:
        primitive = node.primitive
        fields = vars(primitive)
        attributes = ", ".join(f"{name}={value!r}" for name, value in fields.items() if not isinstance(value, Graph))
        call = f"{type(primitive).__name__}({', '.join(map(self.use, node.inputs))})"
        line = " = ".join(filter(None, [", ".join(map(self.define, node.outputs)), call]))
        sources = ", ".join(f"{source.operator} {source.name!r}" for source in node.sources)
        yield line + (f" {{{' '.join(attributes.split())}}}" if attributes else "") + (sources and f"  # {sources}")
        for name, value in fields.items():
            if isinstance(value, Graph):
                yield from (f"  {line}" for line in self.graph(name, value))


def _joined(lines: Iterable[str]) -> str:
    """Free sizes are named after the model's inputs, so any line may hold the model's text."""
    return "".join(f"{printable(line)}\n" for line in lines)


def graph_text(graph: Graph) -> str:
    return _joined(_Printer().graph("graph", graph))


def pass_writer(folder: Path) -> Callable[[str, Graph], None]:
    """A `dump` for `compile_model`, which writes NN_PASS.txt into the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count()

    def write(name: str, graph: Graph) -> None:
        stem = re.sub(r"\W+", "_", name)
        (folder / f"{next(numbers):02}_{stem}.txt").write_text(graph_text(graph), encoding="utf-8")

    return write


def _step_graph(graph: Graph, step: Json) -> str:
    """The nodes that come from the same nodes of the model as the step does."""
    printer = _Printer()
    sources = [tuple(source) for source in step["nodes"]]

    def matching(graph: Graph) -> Iterator[Node]:
        for node in graph.nodes:
            if list(node.sources) == sources:
                yield node
            for value in vars(node.primitive).values():
                yield from matching(value) if isinstance(value, Graph) else ()

    return _joined(line for node in matching(graph) for line in printer.node(node))


def emit(compilation: Compilation, target: Target, stage: str, step: int | None = None) -> bytes:
    """`stage` is graph, llvm, bitcode, asm or object. Text starts with a list of the steps that each symbol serves."""
    steps = dict(enumerate(compilation.program.steps))
    if step is not None:
        if step not in steps:
            raise InputError(f"there is no step {step}: the model has {len(steps)}, numbered from 0")
        steps = {step: steps[step]}
    if stage == "graph":
        return (graph_text(compilation.graph) if step is None else _step_graph(compilation.graph, steps[step])).encode()
    routines = with_callees(code for code in (compilation.driver, *compilation.kernels) if isinstance(code, Routine))
    if step is not None:
        if steps[step]["host"]:
            raise InputError(f"step {step} ({steps[step]['kernel']}) runs in NumPy, and has no generated code")
        routines = with_callees(routine for routine in routines if routine.name == steps[step]["symbol"])
    module, *others = (optimised_module(routine.text, target) for routine in routines)
    for other in others:
        module.link_in(other)
    if stage in ("bitcode", "object"):
        return bytes(module.as_bitcode() if stage == "bitcode" else emit_module(module, target))
    comment = ";" if stage == "llvm" else "//" if target.is_arm else "#"
    index = [
        f"{comment} step {number}: {each['symbol'] or each['kernel']}  {[name for name, _ in each['nodes']]!a}\n"
        for number, each in steps.items()
    ]
    body = str(module).encode() if stage == "llvm" else emit_module(module, target, as_text=True)
    return "".join(index).encode() + body
