"""A TFLite subgraph whose inputs may be resized along any axis, as LiteRT allows."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from cliffless.errors import CliffError, InputError
from cliffless.runtime.cache import Cache
from cliffless.runtime.cpu import host_target_name
from cliffless.runtime.program import Array, Json
from cliffless.session import loading
from cliffless.session.loading import Variant
from cliffless.session.options import Settings
from cliffless.session.runners import Load, Runner, make_runner
from cliffless.session.source import Source
from cliffless.session.values import numpy_type

Shapes = Mapping[str, tuple[int, ...]]
_FREE = -1


def require_model(source: Source, purpose: str) -> None:
    if source.is_compiled:
        raise InputError(f"{source.name} is compiled, so it cannot {purpose}; open the .tflite file")


class ResizableSubgraph:
    """The first resize of a fixed axis compiles the model with that axis free, and later ones cost nothing."""

    def __init__(self, source: Source, threads: int, settings: Settings, variables: dict[str, Array]):
        """The settings name the subgraph, and the inner tensors to return. A model's subgraphs share `variables`."""
        host_target_name()
        inner = settings.extra_outputs
        self._source, self.inner, self._variables = source, frozenset(inner), variables

        def loader(*extra: str) -> Load:
            return partial(loading.load, source, settings._replace(extra_outputs=(*inner, *extra)), Cache())

        self._load = partial(make_runner, loader(), threads)
        self._runner = self._load()
        self.inputs, self.outputs, self.metadata = self._runner.inputs, self._runner.outputs, self._runner.metadata
        if kept := self.metadata.get("variables"):  # as extra outputs, these become inputs too
            require_model(source, "keep state between calls")
            self._load = partial(make_runner, loader(*kept), threads)
            self._runner = self._load()
        ports = self._runner.inputs
        self._first = {port["name"]: _first_value(port) for port in ports[len(self.inputs) :]}
        self._axes = {port["name"]: tuple(_FREE if n is None else n for n in port["shape"] or ()) for port in ports}

    @property
    def compiled_target(self) -> Json | None:
        """What the source was compiled for, if it is a .cliff file."""
        is_compiled = self._source.is_compiled
        return self._runner.executor.program.target if is_compiled and isinstance(self._runner, Runner) else None

    def reset(self) -> None:
        """Clears the state of recurrent layers. Resources keep their values, as in LiteRT."""
        for name in self._first:
            if name.startswith("variable:"):
                self._variables.pop(name, None)

    def prepare(self, shapes: Shapes) -> None:
        """Makes sure that the program takes inputs of these shapes."""
        axes = self._axes | {name: _widened(self._axes[name], shape) for name, shape in shapes.items()}
        if axes == self._axes:
            return
        require_model(self._source, f"take the shapes {dict(shapes)}")
        try:
            self._runner = self._load(Variant({}, axes, {}))
        except CliffError:  # a rank may depend on the axis, as in a squeeze of all axes of 1
            axes = self._axes | dict(shapes)
            self._runner = self._load(Variant({}, axes, {}))
        self._axes = axes

    def run(self, feed: Mapping[str, Array], *, keeps_state: bool = True) -> list[Any]:
        feed = {**feed, **{name: self._variables.get(name, first) for name, first in self._first.items()}}
        self.prepare({name: array.shape for name, array in feed.items()})
        results = self._runner.run(feed, None, None)
        if keeps_state:
            self._variables.update(zip(self._first, results[len(self.outputs) :]))
        return results[: len(self.outputs)]


def _first_value(port: Json) -> Array:
    dtype, content = numpy_type(port["type"]), bytes.fromhex(port["details"]["first"])
    return np.frombuffer(content, dtype).reshape(port["shape"]) if content else np.zeros(port["shape"], dtype)


def _widened(axes: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size if size == new else _FREE for size, new in zip(axes, shape)) if len(axes) == len(shape) else shape
