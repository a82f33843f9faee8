"""The table of operators.

An operator is a function of a `Context`. Its further positional parameters are the node's inputs, and its
keyword parameters are the attributes, in snake case. Their annotations say what a file may give.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from cliffless.formats.onnx import messages
from cliffless.formats.onnx.context import Context
from cliffless.graph.model import Value

if TYPE_CHECKING:
    from onnx.defs import OpSchema

ML = "ai.onnx.ml"
MICROSOFT = "com.microsoft"
Build = TypeVar("Build", bound=Callable[..., Value | Sequence[Value | None]])

_ANNOTATIONS = {
    messages.AttributeProto.INT: "int",
    messages.AttributeProto.FLOAT: "float",
    messages.AttributeProto.STRING: "str",
    messages.AttributeProto.INTS: "Ints",
    messages.AttributeProto.FLOATS: "Floats",
    messages.AttributeProto.STRINGS: "Strings",
    messages.AttributeProto.TENSOR: "Tensor",
    messages.AttributeProto.SPARSE_TENSOR: "Tensor",
    messages.AttributeProto.GRAPH: "Subgraph",
    messages.AttributeProto.TYPE_PROTO: "Kind",
}


@dataclass(frozen=True)
class Definition:
    build: Callable[..., Any]
    host: str  # when it is a host step: "" for never, "always", or a phrase
    sets_kinds: bool  # whether it gives its outputs their ONNX types itself
    takes_strings: bool  # for an operator that has no schema in ONNX to say so
    attributes_of: Callable[..., Any] | None  # a function whose keyword parameters it passes on
    # For an operator that has no schema in ONNX: the input whose type each output has, or None for a type of its own.
    # The last entry stands for any further outputs.
    typed_like: tuple[int | None, ...]
    ignores_unknown_attributes: bool  # as ONNX Runtime does for the few operators whose attributes it does not check
    takes_stored: bool  # whether weights reach it at their stored width, rather than as widened constants

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.build).parameters.values())[1:]

    @cached_property
    def _keywords(self) -> dict[str, inspect.Parameter]:
        passed_on = inspect.signature(self.attributes_of).parameters.values() if self.attributes_of else []
        return {each.name: each for each in (*self._parameters, *passed_on) if each.kind == each.KEYWORD_ONLY}

    def ignores(self, attribute: str) -> bool:
        """The name must match exactly, so that a stray `Axis` is not taken for `axis`."""
        return self.ignores_unknown_attributes and attribute not in self._keywords

    def __call__(
        self, b: Context, inputs: Sequence[Value | None], attributes: Mapping[str, tuple[int, object]]
    ) -> list[Value | None]:
        """Checks the inputs and the attributes, each a pair of ONNX's type code and the value, and builds."""
        result = self.build(b, *self._arguments(b, list(inputs)), **self._options(b, attributes))
        return [result] if isinstance(result, Value) else list(result)

    def _arguments(self, b: Context, inputs: list[Value | None]) -> list[Value | None]:
        slots = [each for each in self._parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        rest = [each for each in self._parameters if each.kind == each.VAR_POSITIONAL]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if len(inputs) > len(slots) and not rest:
            b.unsupported(f"expected at most {len(slots)} inputs, got {len(inputs)}")
        inputs += [None] * (len(slots) - len(inputs))
        for index, (value, slot) in enumerate(zip(inputs, slots + rest * len(inputs))):
            if value is None and "None" not in slot.annotation:
                b.fail(f"input {index} ({slot.name}) is missing")
        return inputs

    def _options(self, b: Context, attributes: Mapping[str, tuple[int, object]]) -> dict[str, object]:
        options = {}
        for name, (code, value) in attributes.items():
            parameter = self._keywords.get(_snake_case(name))
            if parameter is None:
                b.unsupported(f"attribute {name!r} is not supported")
            given = _ANNOTATIONS.get(code, "another type")  # type: ignore[call-overload]
            if given not in parameter.annotation.split(" | "):
                b.fail(f"attribute {name!r} must be {parameter.annotation.split()[0].lower()}, got {given.lower()}")
            options[_snake_case(name)] = value
        for name, parameter in self._keywords.items():
            if parameter.default is parameter.empty and name not in options:
                b.fail(f"attribute {name!r} is missing")
        return options


DEFINITIONS: dict[tuple[str, str], Definition] = {}


def operator(
    *names: str,
    domain: str = "",
    host: str = "",
    sets_kinds: bool = False,
    takes_strings: bool = False,
    attributes_of: Callable[..., Any] | None = None,
    typed_like: tuple[int | None, ...] = (0,),
    ignores_unknown_attributes: bool = False,
    takes_stored: bool = False,
) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        for name in names:
            DEFINITIONS[domain, name] = Definition(
                build,
                host,
                sets_kinds,
                takes_strings,
                attributes_of,
                typed_like,
                ignores_unknown_attributes,
                takes_stored,
            )
        return build

    return register


@cache
def _snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])([A-Z])", r"_\1", name).lower()


@cache
def find_schema(domain: str, name: str, version: int) -> OpSchema | None:
    import onnx  # slow, and only functions and rare types need a schema

    try:
        return onnx.defs.get_schema(name, min(version, 2**30), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
