"""The inputs that a TFLite or Circle model, or a package of them, declares, and the tables that they index."""

from pathlib import Path

from cliffless.errors import CliffError
from cliffless.formats.package import model_bytes
from cliffless.formats.tflite import schema
from cliffless.formats.tflite.reader import parse_any
from cliffless.measure.inputs.specs import InputSpec

_KEEP_VALUES = {"CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE"}


def read(file: Path) -> list[InputSpec] | None:
    try:
        subgraph = schema.at(parse_any(model_bytes(file)).subgraphs, 0, "subgraph")
        rows = _table_rows(subgraph)
    except CliffError:
        return None
    return [InputSpec(tensor.label, tensor.type, tensor.signature, rows.get(tensor)) for tensor in subgraph.inputs]


def _table_rows(subgraph: schema.Subgraph) -> dict[schema.Tensor, int]:
    """Return, for each input that picks rows of tables, the rows of the smallest."""
    origins = {tensor: tensor for tensor in subgraph.inputs}  # the input whose values a tensor holds
    rows: dict[schema.Tensor, int] = {}
    for operator in subgraph.operators:
        first, second, *_ = *operator.inputs, None, None
        if operator.kind in _KEEP_VALUES and first and first in origins:
            origins |= dict.fromkeys(operator.outputs, origins[first])
        elif operator.kind in ("GATHER", "EMBEDDING_LOOKUP") and first and second:
            table, indexes = (first, second) if operator.kind == "GATHER" else (second, first)
            axis = operator.options.number(0, "i") if operator.kind == "GATHER" else 0
            if indexes in origins and -len(table.signature) <= axis < len(table.signature):
                count = max(table.signature[axis], 1)  # a free axis is sure of its first row only
                rows[origins[indexes]] = min(count, rows.get(origins[indexes], count))
    return rows
