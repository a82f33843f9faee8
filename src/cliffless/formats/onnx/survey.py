"""A quick look over a whole model, which refuses it before anything is built."""

from __future__ import annotations

from collections.abc import Mapping

from cliffless.errors import UnsupportedError
from cliffless.formats.onnx import operators  # noqa: F401  (fills the registry)
from cliffless.formats.onnx.functions import has_body
from cliffless.formats.onnx.registry import DEFINITIONS, find_schema
from cliffless.formats.onnx.structure import MOST_NESTING, MOST_OPERATIONS, Body, Function


def survey(main: Body, opsets: Mapping[str, int], functions: Mapping[tuple[str, str, str], Function]) -> int:
    """Names every unsupported operator at once, and gives the number of nodes with the functions inlined."""
    missing: dict[str, list[str]] = {}
    counts: dict[Body, int] = {}

    def count(body: Body, opsets: Mapping[str, int], depth: int) -> int:
        if depth > MOST_NESTING:
            raise UnsupportedError(f"subgraphs and functions are nested past the limit of {MOST_NESTING} levels")
        if body not in counts:
            total = len(body.operations)
            for operation in body.operations:
                key = operation.domain, operation.operator
                total += sum(count(each.body, opsets, depth + 1) for each in operation.attributes.values() if each.body)
                if function := functions.get((*key, operation.overload)):
                    total += count(function.body, {**opsets, **function.opsets}, depth + 1)
                elif key not in DEFINITIONS and not has_body(find_schema(*key, opsets.get(key[0], 1))):
                    missing.setdefault(".".join(filter(None, key)), []).append(operation.name)
            counts[body] = total
        return counts[body]

    if (size := count(main, opsets, 0)) > MOST_OPERATIONS:
        raise UnsupportedError(f"the model, with its functions inlined, is past the limit of {MOST_OPERATIONS} nodes")
    if missing:
        listed = [
            f"{name} (node {first!r}{f' and {len(others)} more' if others else ''})"
            for name, (first, *others) in sorted(missing.items())
        ]
        advice = "Export the model without them"
        if any(name.startswith("com.microsoft.nchwc.") for name in missing):
            advice = "ONNX Runtime saved this model for one kind of CPU: give the model that it was optimised from"
        raise UnsupportedError(f"unsupported operators: {', '.join(listed)}. {advice}")
    return size
