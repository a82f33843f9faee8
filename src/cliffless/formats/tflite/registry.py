"""The table of operators.

An operator is a function of the importer and its inputs. Its keyword parameters are the fields of its options,
in the schema's order, and their annotations give the fields' types.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from cliffless.formats.flatbuffer import Table
from cliffless.graph.model import Value

Byte: TypeAlias = int
Ints: TypeAlias = tuple[int, ...]
Build: TypeAlias = Callable[..., Value | Sequence[Value]]
F = TypeVar("F", bound=Build)
_CODES = {"int": "i", "Byte": "b", "bool": "?", "float": "f"}


@dataclass
class Definition:
    build: Build
    options_code: int
    raw: bool

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.build).parameters.values())[1:]

    def arguments(self, inputs: Sequence[Value | None]) -> list[Value | None] | None:
        """The inputs with None for the optional ones left out, or None if they are too many or too few."""
        named = [each for each in self._parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        rest = [each for each in self._parameters if each.kind is each.VAR_POSITIONAL]
        given = [*inputs, *[None] * (len(named) - len(inputs))]
        optional = ["None" in each.annotation for each in named + rest * len(given)]
        fits = all(value is not None or may_lack for value, may_lack in zip(given, optional))
        return given if fits and (rest or len(given) == len(named)) else None

    def options(self, code: int, table: Table) -> dict[str, Any]:
        """Options of another operator's type count as absent, as they do in LiteRT."""
        if code != self.options_code or not code:
            return {}
        fields = [each for each in self._parameters if each.kind is each.KEYWORD_ONLY]
        return {
            field.name: table.integers(slot)
            if field.annotation == "Ints"
            else table.number(slot, _CODES[field.annotation], field.default)
            for slot, field in enumerate(fields)
        }


DEFINITIONS: dict[str, Definition] = {}


def operator(name: str, options: int = 0, *, raw: bool = False) -> Callable[[F], F]:
    """`options` is the code of the operator's table in the schema's union.

    Quantised inputs arrive dequantised, and results are quantised as their tensors say, unless the operator is `raw`.
    """

    def register(build: F) -> F:
        DEFINITIONS[name] = Definition(build, options, raw)
        return build

    return register
