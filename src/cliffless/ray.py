"""Batch inference on Ray Data.

predictions = dataset.map_batches(
    Predictor, fn_constructor_args=["model.onnx"], compute=ray.data.ActorPoolStrategy(size=4), num_cpus=2
)
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cliffless.errors import InputError
from cliffless.session.inference import InferenceSession
from cliffless.session.options import SessionOptions
from cliffless.session.source import ModelArgument

try:
    import ray
except ModuleNotFoundError as error:
    raise ImportError("cliffless.ray needs Ray Data: install cliffless with its `ray` extra") from error

__all__ = ["Predictor"]


def _assigned_cpus() -> int:
    """The actor's whole CPUs, and at least one. Outside a worker it is 0, which takes every core."""
    if not ray.is_initialized() or ray.get_runtime_context().get_task_id() is None:
        return 0
    return max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))


class Predictor:
    """A callable class for `Dataset.map_batches`. Each actor compiles the model for its own node's CPU.

    `model` is a path that every node can read, or bytes. Each input is fed from the column of its name, or from the
    one that `columns` gives for it. The result has a column for each of `outputs`, by default all, and those in `keep`.
    A call uses as many threads as the actor has CPUs, unless `options` sets a number.
    """

    def __init__(
        self,
        model: ModelArgument,
        *,
        columns: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
        keep: Sequence[str] = (),
        options: SessionOptions | None = None,
    ):
        options = copy.copy(options) or SessionOptions()
        options.intra_op_num_threads = options.intra_op_num_threads or _assigned_cpus()
        self.session = InferenceSession(model, options)
        inputs = self.session.get_inputs()
        self._columns = {port.name: port.name for port in inputs} | dict(columns or {})
        self._outputs = list(outputs or (port.name for port in self.session.get_outputs()))
        self._keep = list(keep)
        self._row_by_row = bool(inputs) and all(port.shape[:1] == [1] for port in inputs)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [column for column in (*self._columns.values(), *self._keep) if column not in batch]:
            raise InputError(
                f"the batch has no column {missing[0]!r}, only {', '.join(map(repr, batch))}."
                " Say which column feeds each input, as columns={input: column}"
            )
        feed = {name: batch[column] for name, column in self._columns.items()}
        # Ray hands over rows of unequal shape as an array of arrays.
        ragged = any(rows.dtype == object and len(rows) and np.ndim(rows[0]) for rows in feed.values())
        results = self._run_rows(feed) if self._row_by_row or ragged else self.session.run(self._outputs, feed)
        return {column: batch[column] for column in self._keep} | dict(zip(self._outputs, results))

    def _run_rows(self, feed: Mapping[str, Any]) -> list[Any]:
        """For a model whose batch is fixed at 1, and for rows that differ in size."""
        columns: list[list[Any]] = [[] for _ in self._outputs]
        for row in zip(*feed.values()):
            results = self.session.run(self._outputs, {name: np.asarray(value)[None] for name, value in zip(feed, row)})
            for column, result in zip(columns, results):
                column.append(result[0] if np.shape(result)[:1] == (1,) else result)
        return [np.stack(column) if len(set(map(np.shape, column))) == 1 else column for column in columns]
