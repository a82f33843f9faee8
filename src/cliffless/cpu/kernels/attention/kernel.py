"""Attention in one step: the scores of a few queries are made, weighed and used while they are in cache.

The whole matrix of scores never exists, so memory grows with the length of the sequence and not with its square.
"""

from __future__ import annotations

from dataclasses import replace

from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.attention import packed, unpacked
from cliffless.cpu.kernels.attention.heads import Heads
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, Shape
from cliffless.plan.choices import Alternative
from cliffless.plan.views import View

_MOST_UNPACKED_ROWS = 8  # that share their keys. Up to here, the arithmetic hides behind reading the keys from memory.
# Shallow keys leave most of a vector empty until they are packed. That soon pays, if what is packed stays in L2.
_MOST_SHALLOW_ROWS = 3
_SHALLOW_DEPTH = 8
_MOST_CACHED_KEYS = 8192


def _has_few_queries(heads: Heads) -> Dim:
    packs_cheaply = sizes.less(heads.depth, _SHALLOW_DEPTH) * sizes.at_most(heads.keys, _MOST_CACHED_KEYS)
    most = sizes.select(packs_cheaply, _MOST_SHALLOW_ROWS, _MOST_UNPACKED_ROWS)
    return sizes.at_most(heads.rows * heads.group, most) if unpacked.applies(heads) else 0


def _with_key(task: CpuTask, key: View) -> CpuTask:
    return replace(task, inputs=[task.inputs[0], key, *task.inputs[2:]])


def _key_shape(task: CpuTask) -> Shape:
    """With a column for each value. A mask may have stretched a single key to that."""
    _, key, value, *_ = task.inputs
    return (*key.shape[:-1], value.shape[-2])


def _unstretched(task: CpuTask) -> CpuTask:
    return _with_key(task, replace(task.inputs[1], shape=_key_shape(task)))


def _cost(task: CpuTask) -> Dim:
    heads = Heads.of(_unstretched(task))
    cycles = sizes.select(_has_few_queries(heads), unpacked.cost(task, heads), packed.cost(task, heads))
    return cycles + costs.STEP_CYCLES


@algorithm("attention", p.Attention, _cost, writes_anywhere=True)
def attention(task: CpuTask) -> None:
    output = task.output
    key = task.inputs[1]
    if output.strides[-1] != 1 and output.shape[-1] != 1:
        task.copy(task.perform(task.primitive, task.inputs, View.new(output.shape, output.dtype)), output)
    elif key.strides[-2] == 1:
        _attend(task)
    else:  # vectors run along the keys, and must be known to be contiguous
        is_whole = sizes.equal(key.shape[-1], _key_shape(task)[-1])
        stretched = key.broadcast(_key_shape(task))
        task.choose(
            Alternative("a key for each value", is_whole, lambda side: _attend(_unstretched(side))),
            Alternative("one key for all values", 1, lambda side: _attend(_with_key(side, side.copy(stretched)))),
        )


def _attend(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Attention)
    inputs = list(task.inputs)
    for index in (0, -2, -1) if task.primitive.rotation else (0,):  # the queries, and the tables that turn them
        inputs[index] = task.channels_last(inputs[index])
    heads = Heads.of(replace(task, inputs=inputs))
    task.choose(
        Alternative("few queries", _has_few_queries(heads), lambda side: unpacked.attend(side, heads)),
        Alternative("many queries", 1, lambda side: packed.Packed(side, heads).emit()),
    )
