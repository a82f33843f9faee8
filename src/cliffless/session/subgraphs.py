"""A TFLite subgraph whose inputs may be resized along any axis, as LiteRT allows."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from cliffless.errors import CliffError, InputError
from cliffless.runtime.cache import Cache
from cliffless.runtime.context import Array
from cliffless.runtime.cpu import host_target_name
from cliffless.session import loading
from cliffless.session.loading import Variant
from cliffless.session.options import SessionOptions, Settings, thread_count
from cliffless.session.runners import make_runner
from cliffless.session.source import ModelArgument, Source

Shapes = Mapping[str, tuple[int, ...]]
_FREE = -1


class ResizableSubgraph:
    """The first resize of a fixed axis compiles the model with that axis free, and later ones cost nothing."""

    def __init__(self, source: Source, options: SessionOptions, index: int):
        self._source, self._options = source, options
        settings = Settings.of(options)._replace(subgraph=index)
        load = partial(loading.load, source, settings, Cache(enabled=options.enable_cache))
        self._load = partial(make_runner, load, thread_count(options))
        self._runner = self._load()
        self.inputs, self.outputs, self.metadata = self._runner.inputs, self._runner.outputs, self._runner.metadata
        self._axes = {
            port["name"]: tuple(_FREE if n is None else n for n in port["shape"] or ()) for port in self.inputs
        }

    @staticmethod
    def open(model: ModelArgument, options: SessionOptions) -> ResizableSubgraph:
        host_target_name()
        return ResizableSubgraph(Source.of(model), options, 0)

    def sibling(self, index: int) -> ResizableSubgraph:
        self._require_source(f"run subgraph {index}")
        return ResizableSubgraph(self._source, self._options, index)

    def _require_source(self, purpose: str) -> None:
        if self._source.is_compiled:
            raise InputError(f"{self._source.name} is compiled, so it cannot {purpose}; open the .tflite file")

    def prepare(self, shapes: Shapes) -> None:
        """Makes sure that the program takes inputs of these shapes."""
        axes = {name: _widened(self._axes[name], shape) for name, shape in shapes.items()}
        if axes == self._axes:
            return
        self._require_source(f"take the shapes {dict(shapes)}")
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
