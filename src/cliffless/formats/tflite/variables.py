"""Finds the tensors that a model keeps between calls: those marked as variables, and resources that it assigns."""

from __future__ import annotations

from cliffless.formats.tflite.schema import File, Operator, Subgraph, Tensor, at


def resource_name(handle: Operator) -> str:
    return f"resource:{handle.options.text(0)}/{handle.options.text(1)}"


def setup_subgraphs(file: File) -> list[Subgraph]:
    """Those that give resources their first values."""
    calls = [operator for subgraph in file.subgraphs for operator in subgraph.operators if operator.kind == "CALL_ONCE"]
    indices = dict.fromkeys(call.options.number(0, "i") for call in calls)
    return [at(file.subgraphs, index, "subgraph") for index in indices]


def marked(file: File, index: int) -> dict[str, Tensor]:
    """A subgraph's own variables, such as the state of an LSTM."""
    subgraph = file.subgraphs[index]
    inputs = set(subgraph.inputs)
    return {
        f"variable:{index}/{each.label}": each for each in subgraph.tensors if each.is_variable and each not in inputs
    }


def assigned(file: File) -> dict[str, Tensor]:
    """The resources that change after their setup, which all subgraphs share, each with a tensor that it takes."""
    setups, found = set(map(id, setup_subgraphs(file))), {}
    for subgraph in file.subgraphs:
        names: dict[Tensor | None, str] = {}
        for operator in () if id(subgraph) in setups else subgraph.operators:
            match operator.kind, operator.inputs:
                case "VAR_HANDLE", _:
                    names.update(dict.fromkeys(operator.outputs, resource_name(operator)))
                case "ASSIGN_VARIABLE", [handle, Tensor() as value] if handle in names:
                    found[names[handle]] = value
    return found
