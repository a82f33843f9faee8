"""Host steps: the rare operators whose work is not arithmetic, in NumPy.

Stored programs call them by name, so a name and its meaning never change. A step takes its input arrays by
position and its attributes by keyword; one that handles strings, sequences, optionals or maps first takes
`objects`, the list that the call's int64 handles point into. Inputs may lie in memory that is reused later.

A step that has a table, a pattern or a generator comes in two parts. Its function takes the attributes, at load, and
returns what takes the inputs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from cliffless.errors import InputError, UnsupportedError
from cliffless.runtime.program import Array

_PLAIN = {
    "indexing": "non_zero",
    "numeric": "determinant inverse fourier_transform random_uniform random_normal",
}
_WITH_OBJECTS = {
    "containers": "sequence_construct sequence_insert sequence_erase sequence_length sequence_at sequence_concat "
    "sequence_split optional_wrap optional_has optional_get zip_map",
    "text": "strings string_equal string_concat string_split regex_match format_numbers parse_numbers unique tokenize",
    "tables": "strings_at look_up vectorize_map string_normalize count_ngrams",
}
_PREPARED = {*_WITH_OBJECTS["tables"].split(), "regex_match", "tokenize", "random_uniform", "random_normal"}
_MISFITS = (ValueError, TypeError, LookupError, OverflowError, AttributeError)
_MODULES = {name: module for module, names in (_PLAIN | _WITH_OBJECTS).items() for name in names.split()}


def find(function: str) -> Any:
    if function not in _MODULES:
        raise UnsupportedError(f"host step {function!r} is not known to this release: upgrade cliffless")
    return getattr(import_module(f"{__name__}.{_MODULES[function]}"), function)


class Step:
    """A host step with its attributes, ready for any number of calls at once."""

    def __init__(self, function: str, attributes: Mapping[str, Any]):
        found = find(function)
        self._function = function
        self._takes_objects = _MODULES[function] in _WITH_OBJECTS
        try:
            self._perform = found(**attributes) if function in _PREPARED else partial(found, **attributes)
        except _MISFITS as error:
            raise InputError(f"{function} cannot take its attributes: {error}") from error

    def __call__(self, inputs: Sequence[Array], objects: list[Any]) -> list[Array]:
        try:
            with np.errstate(all="ignore"):
                results = self._perform(objects, *inputs) if self._takes_objects else self._perform(*inputs)
        except InputError:
            raise
        except _MISFITS as error:
            shapes = ", ".join(f"{array.dtype}{list(array.shape)}" for array in inputs)
            raise InputError(f"{self._function} cannot take these inputs of {shapes}: {error}") from error
        return list(map(np.asarray, results)) if isinstance(results, tuple) else [np.asarray(results)]


def call(function: str, inputs: Sequence[Array], attributes: Mapping[str, Any], objects: list[Any]) -> list[Array]:
    """Performs a step once."""
    return Step(function, attributes)(inputs, objects)
