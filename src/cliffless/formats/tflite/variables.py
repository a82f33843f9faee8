"""Finds what a model keeps between calls: tensors marked as variables, resources, and places in random streams."""

from __future__ import annotations

from dataclasses import replace

from cliffless.formats.tflite.schema import File, Operator, Subgraph, Tensor, at

_RANDOM = ("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")
_RANDOM_OPTIONS = 114  # the code of their table in the schema's union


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


def seeds(operator: Operator) -> tuple[int, int]:
    """A random operator's two seeds. It has none if both are 0.

    The file holds 64 bits of each, of which LiteRT takes the low 32, with their sign.
    """
    if operator.kind not in _RANDOM or operator.options_code != _RANDOM_OPTIONS:
        return 0, 0
    return operator.options.number(0, "i"), operator.options.number(1, "i")


def stream_names(file: File, index: int) -> dict[Tensor, str]:
    """By the output of each seeded operator of a subgraph, the variable that counts the numbers it has drawn."""
    operators = enumerate(file.subgraphs[index].operators)
    return {
        each.outputs[0]: f"variable:{index}/{each.kind}_{position}/stream"
        for position, each in operators
        if each.outputs and any(seeds(each))
    }


def stream_counter(output: Tensor) -> Tensor:
    """The tensor of such a variable, which the file does not list."""
    return replace(output, type="int64", shape=(), signature=())
