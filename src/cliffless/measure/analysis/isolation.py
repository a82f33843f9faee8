"""Runs parts of a model by themselves."""

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from cliffless.measure.engines.engine import BUILT_IN, Engine, parse_engine
from cliffless.measure.engines.errors import EngineError, RefusedError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.workers import Worker, fresh_worker
from cliffless.measure.inputs.files import scratch_folder
from cliffless.measure.inputs.specs import Array, Feed
from cliffless.measure.records import Layer
from cliffless.measure.settings import FinderSettings


def inner_values(subject: Subject, tensors: Sequence[str], settings: FinderSettings) -> list[Feed]:
    """Return the values that these tensors really take, for each size in turn."""
    feeds = subject.settle_feeds()
    inner = [name for name in tensors if name not in feeds[0]]
    if inner:
        values = _compute(subject, inner, settings)
        if len(values) != len(inner) * len(feeds):
            raise EngineError("something other than a numeric tensor enters that part of the model")
        starts = range(0, len(values), len(inner))
        feeds = [feed | dict(zip(inner, values[start:])) for feed, start in zip(feeds, starts)]
    return [{name: np.asarray(feed[name], order="C") for name in tensors} for feed in feeds]


def set_up_alone(
    subject: Subject, layers: Sequence[Layer], settings: FinderSettings, seconds: float
) -> list[tuple[Layer, float]]:
    """Run each layer as a model of its own, and return what its first call at each of the subject's sizes costs extra.

    This finds set-up work that an engine's profiler leaves outside its layers. The slowest layers go first.
    """
    graph = subject.source
    assert graph
    known = {node.name for node in graph.nodes}
    ranked = sorted((layer for layer in layers if known.intersection(layer.nodes)), key=lambda layer: -layer.ms)
    pieces = [(layer, graph.border(layer.nodes)[0]) for layer in ranked]
    tensors = dict.fromkeys(name for _, entering in pieces for name in entering)
    values = inner_values(subject, list(tensors), settings)
    extras = []
    with fresh_worker(subject, settings) as worker:
        deadline = time.monotonic() + seconds
        # The first piece also pays for what a process sets up once, so it runs twice and counts once.
        for index, (layer, entering) in enumerate(pieces[:1] + pieces):
            feeds = [{name: each[name] for name in entering} for each in values]
            file = worker.scratch / f"layer{index}{graph.suffix}"
            graph.write_piece(layer.nodes, feeds, seeded=False, file=file)
            with contextlib.suppress(RefusedError):  # an engine may refuse a layer without its neighbours
                extra = _first_call_extra(worker, file, feeds)
                if index > 0:
                    extras.append((layer, extra))
            if time.monotonic() > deadline:
                break
    return extras


def each_twice(indexes: Iterable[int]) -> list[int]:
    """Return the order of calls 0, 0, 1, 1 and so on, in which a first call at a size has a second beside it."""
    return [index for index in indexes for _ in range(2)]


def _first_call_extra(worker: Worker, model: Path, feeds: list[Feed]) -> float:
    worker.load(model)
    worker.feed(feeds)
    times = worker.call(each_twice(range(len(feeds))))
    return median(first - second for first, second in zip(times[0::2], times[1::2]))


def _compute(subject: Subject, tensors: Sequence[str], settings: FinderSettings) -> list[Array]:
    """Run the model with these tensors as its outputs, on the first engine that can."""
    graph = subject.source
    assert graph
    # Adapters and commands need not return what a model computes, so an installed engine stands in for them.
    engines = [subject.engine] if subject.engine.kind in BUILT_IN else []
    engines.append(parse_engine("onnxruntime" if graph.suffix == ".onnx" else "litert"))
    with contextlib.ExitStack() as stack:
        file = scratch_folder(stack) / f"probe{graph.suffix}"
        graph.write_probe(tensors, file)

        def outputs_of(engine: Engine) -> list[Array]:
            with fresh_worker(replace(subject, engine=engine, file=file), settings) as worker:
                return worker.outputs()

        for engine in engines:
            with contextlib.suppress(EngineError):
                return outputs_of(engine)
        return outputs_of(parse_engine("cliffless"))
