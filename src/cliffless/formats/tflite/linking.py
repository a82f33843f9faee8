"""Joins the models of a package into one graph, so that they are compiled and fused together."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from cliffless.errors import ModelError, UnsupportedError
from cliffless.formats.flatbuffer import Table
from cliffless.formats.identifiers import is_flatbuffer
from cliffless.formats.package import Package, texts_in
from cliffless.formats.tflite import tensors
from cliffless.formats.tflite.schema import File, Operator, Subgraph, Tensor, at, parse


class _End(NamedTuple):
    """An input or an output of one of the models."""

    model: int
    tensor: Tensor


def link(package: Package) -> File:
    """Return the package's one model, or its models with each connection as one tensor."""
    files = [_parse_member(name, content) for name, content in package.models]
    if len(files) == 1:
        return files[0]
    for (name, _), file in zip(package.models, files):
        if len(file.subgraphs) != 1:
            raise UnsupportedError(f"connected models must have one subgraph each; {name!r} has {len(file.subgraphs)}")
    graphs = [file.subgraphs[0] for file in files]
    inputs = [_end(graphs, text, "inputs").tensor for text in texts_in(package.manifest, "pkg-inputs")]
    outputs = [_end(graphs, text, "outputs").tensor for text in texts_in(package.manifest, "pkg-outputs")]
    producers = _producers(graphs, package.manifest)
    _check_all_are_fed(package, graphs, inputs, producers)
    operators = []
    aliases: dict[Tensor, Tensor] = {}
    for index in _running_order(graphs, producers):
        for target in graphs[index].inputs:
            if target in producers:
                source = aliases.get(producers[target].tensor, producers[target].tensor)
                if conversion := _conversion(source, target):
                    operators.append(conversion)
                else:
                    aliases[target] = source
        operators += graphs[index].operators
    every_tensor = [tensor for graph in graphs for tensor in graph.tensors]
    joined = Subgraph(graphs[0].name, every_tensor, inputs, outputs, operators)
    return File(files[0].description, [_renumbered(joined, aliases)], {}, sum(file.size for file in files))


def _parse_member(name: str, content: bytes) -> File:
    if not is_flatbuffer(content):
        raise UnsupportedError(f"its model {name!r} is neither a Circle nor a TFLite file")
    try:
        return parse(content)
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"its model {name!r}: {error}") from None


def _end(graphs: list[Subgraph], text: Any, side: str) -> _End:
    """Read MODEL:SUBGRAPH:INDEX, where the index counts the subgraph's "inputs" or "outputs"."""
    match = re.fullmatch(r"([0-9]{1,9}):0:([0-9]{1,9})", text) if isinstance(text, str) else None
    if not match:
        raise ModelError(f"expected MODEL:0:INDEX in the manifest, got {str(text)[:40]!r}")
    model, index = map(int, match.groups())
    return _End(model, at(getattr(at(graphs, model, "model"), side), index, f"of model {model}, the {side[:-1]}"))


def _producers(graphs: list[Subgraph], manifest: dict[str, Any]) -> dict[Tensor, _End]:
    """Return the output that feeds each connected input."""
    connections = manifest.get("model-connect", [])
    if not isinstance(connections, list) or not all(isinstance(each, dict) for each in connections):
        raise ModelError("expected 'model-connect' in the manifest to be a list of objects with 'from' and 'to'")
    producers = {}
    for connection in connections:
        source = _end(graphs, connection.get("from"), "outputs")
        for text in texts_in(connection, "to"):
            target = _end(graphs, text, "inputs").tensor
            if target in producers:
                raise ModelError(f"the manifest connects the input {text} twice")
            producers[target] = source
    return producers


def _check_all_are_fed(
    package: Package, graphs: list[Subgraph], inputs: list[Tensor], producers: dict[Tensor, _End]
) -> None:
    feeders = Counter([*inputs, *producers])
    for (name, _), graph in zip(package.models, graphs):
        for tensor in graph.inputs:
            if feeders[tensor] != 1:
                problem = f"names the input {tensor.label!r} of {name!r} {feeders[tensor]} times"
                raise ModelError(f"the manifest {problem}; expected once, in 'pkg-inputs' or 'model-connect'")


def _running_order(graphs: list[Subgraph], producers: dict[Tensor, _End]) -> list[int]:
    before = {
        index: {producers[tensor].model for tensor in graph.inputs if tensor in producers}
        for index, graph in enumerate(graphs)
    }
    try:
        return list(TopologicalSorter(before).static_order())
    except CycleError as error:
        raise ModelError(f"the manifest connects its models in a cycle: {error.args[1]}") from None


def _conversion(source: Tensor, target: Tensor) -> Operator | None:
    """Return the operator that a connection needs, where its two ends are quantised differently."""
    sizes = zip(source.signature, target.signature)
    if len(source.shape) != len(target.shape) or any(min(pair) >= 0 and pair[0] != pair[1] for pair in sizes):
        shapes = f"{list(source.signature)} to {target.label!r} of shape {list(target.signature)}"
        raise ModelError(f"the manifest connects {source.label!r} of shape {shapes}")
    given, wanted = tensors.quantization(source), tensors.quantization(target)
    is_rescaled = given and wanted and not all(np.array_equal(*pair) for pair in zip(given[:2], wanted[:2]))
    if source.type == target.type and not is_rescaled:
        return None
    if not (given or source.type == "float32") or not (wanted or target.type == "float32"):
        raise ModelError(
            f"the manifest connects {source.label!r} of {source.type} to {target.label!r} of {target.type}"
        )
    no_options = Table(source.quantization.source, None)
    return Operator("QUANTIZE" if wanted else "DEQUANTIZE", [source], [target], 0, no_options, np.empty(0, np.uint8))


def _renumbered(graph: Subgraph, aliases: dict[Tensor, Tensor]) -> Subgraph:
    """Give each tensor an index and a label of its own. The package's inputs and outputs keep theirs if they can."""
    kept = [tensor for tensor in graph.tensors if tensor not in aliases]
    ports = {aliases.get(tensor, tensor) for tensor in (*graph.inputs, *graph.outputs)}
    among_ports, among_all = (Counter(tensor.name for tensor in group) for group in (ports, kept))
    new = {}
    for index, tensor in enumerate(kept):
        is_unique = (among_ports if tensor in ports else among_all)[tensor.name] == 1
        new[tensor] = replace(tensor, index=index, label=tensor.name if is_unique else f"{tensor.name}#{index}")
    new |= {target: new[source] for target, source in aliases.items()}
    operators = [
        each._replace(inputs=[t and new[t] for t in each.inputs], outputs=[new[t] for t in each.outputs])
        for each in graph.operators
    ]
    listed, inputs, outputs = ([new[tensor] for tensor in group] for group in (kept, graph.inputs, graph.outputs))
    return Subgraph(graph.name, listed, inputs, outputs, operators)
