"""Runs parts of a model by themselves."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from cliffless.measure.engines.engine import BUILT_IN, parse_engine
from cliffless.measure.engines.process import EngineError, RefusedError, scratch_folder
from cliffless.measure.engines.subject import Subject, fresh_worker
from cliffless.measure.inputs.feeds import Feed
from cliffless.measure.records import Layer
from cliffless.measure.settings import Settings


def inner_values(subject: Subject, tensors: Sequence[str], settings: Settings) -> list[Feed]:
    """Return the values that these tensors really take, for each size in turn."""
    source, feeds = subject.source, subject.settle_feeds()
    assert source
    inner = [name for name in tensors if name not in feeds[0]]
    if inner:
        # Adapters and commands need not return what a model computes, so an installed engine stands in for them.
        engines = [subject.engine] * (subject.engine.kind in BUILT_IN)
        engines += map(parse_engine, ("onnxruntime" if source.suffix == ".onnx" else "litert", "cliffless"))
        with contextlib.ExitStack() as stack:
            file = scratch_folder(stack) / f"probe{source.suffix}"
            source.write_probe(inner, file)
            for engine in engines:
                try:
                    with fresh_worker(replace(subject, engine=engine, file=file), settings) as worker:
                        values = worker.outputs()
                    break
                except EngineError:
                    if engine is engines[-1]:
                        raise
        if len(values) != len(inner) * len(feeds):
            raise EngineError("something other than a numeric tensor enters that part of the model")
        feeds = [feed | dict(zip(inner, values[index * len(inner) :])) for index, feed in enumerate(feeds)]
    return [{name: np.asarray(feed[name], order="C") for name in tensors} for feed in feeds]


def set_up_alone(
    subject: Subject, layers: Sequence[Layer], settings: Settings, seconds: float
) -> list[tuple[Layer, float]]:
    """Run each layer as a model of its own, and return what its first call at each of the subject's sizes costs extra.

    This finds set-up work that an engine's profiler leaves outside its layers. The slowest layers go first.
    """
    source, found = subject.source, []
    assert source
    known = {node.name for node in source.nodes}
    ranked = sorted((layer for layer in layers if known.intersection(layer.nodes)), key=lambda layer: -layer.ms)
    borders = [source.border(layer.nodes)[0] for layer in ranked]
    values = inner_values(subject, list(dict.fromkeys(name for names in borders for name in names)), settings)
    with fresh_worker(subject, settings) as worker:
        end = time.monotonic() + seconds
        # The first piece also pays for what a process sets up once, so it runs twice and counts once.
        for index, (layer, entering) in enumerate(zip(ranked[:1] + ranked, borders[:1] + borders)):
            feeds = [{name: each[name] for name in entering} for each in values]
            file = worker.scratch / f"layer{index}{source.suffix}"
            source.write_piece(layer.nodes, feeds, False, file)
            with contextlib.suppress(RefusedError):  # an engine may refuse a layer without its neighbours
                worker.load(file)
                worker.feed(feeds)
                times = worker.ask("call", order=[size for size in range(len(feeds)) for _ in range(2)])
                found += [(layer, median(a - b for a, b in zip(times[::2], times[1::2])))] * (index > 0)
            if time.monotonic() > end:
                break
    return found
