"""A TFLite subgraph whose inputs may be resized along any axis, as LiteRT allows."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from cliffless.errors import CliffError, InputError
from cliffless.runtime.cache import Cache
from cliffless.runtime.cpu import host_target_name
from cliffless.runtime.program import Array
from cliffless.session import loading
from cliffless.session.loading import Variant
from cliffless.session.options import Settings
from cliffless.session.runners import make_runner
from cliffless.session.source import Source

Shapes = Mapping[str, tuple[int, ...]]
_FREE = -1


def require_model(source: Source, purpose: str) -> None:
    if source.is_compiled:
        raise InputError(f"{source.name} is compiled, so it cannot {purpose}; open the .tflite file")


class ResizableSubgraph:
    """The first resize of a fixed axis compiles the model with that axis free, and later ones cost nothing."""

    def __init__(self, source: Source, threads: int, index: int = 0, inner: tuple[str, ...] = ()):
        """The tensors named in `inner` follow the subgraph's own outputs."""
        host_target_name()
        self._source, self.inner = source, frozenset(inner)
        load = partial(loading.load, source, Settings(inner, {}, (), index), Cache())
        self._load = partial(make_runner, load, threads)
        self._runner = self._load()
        self.inputs, self.outputs, self.metadata = self._runner.inputs, self._runner.outputs, self._runner.metadata
        self._axes = {
            port["name"]: tuple(_FREE if n is None else n for n in port["shape"] or ()) for port in self.inputs
        }

    def prepare(self, shapes: Shapes) -> None:
        """Makes sure that the program takes inputs of these shapes."""
        axes = {name: _widened(self._axes[name], shape) for name, shape in shapes.items()}
        if axes == self._axes:
            return
        require_model(self._source, f"take the shapes {dict(shapes)}")
        try:
            self._runner = self._load(Variant({}, axes, {}))
        except CliffError:  # a rank may depend on the axis, as in a squeeze of all axes of 1
            axes = dict(shapes)
            self._runner = self._load(Variant({}, axes, {}))
        self._axes = axes

    def run(self, feed: Mapping[str, Array]) -> list[Any]:
        self.prepare({name: array.shape for name, array in feed.items()})
        return self._runner.run(feed, None, None)


def _widened(axes: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size if size == new else _FREE for size, new in zip(axes, shape)) if len(axes) == len(shape) else shape
