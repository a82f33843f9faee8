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
from cliffless.graph.sizes import Dim
from cliffless.plan.choices import Alternative
from cliffless.plan.views import View

_MOST_UNPACKED_ROWS = 8  # that share their keys. Up to here, the arithmetic hides behind reading the keys from memory.


def _has_few_queries(heads: Heads) -> Dim:
    return sizes.at_most(heads.rows * heads.group, _MOST_UNPACKED_ROWS) if unpacked.applies(heads) else 0


def _cost(task: CpuTask) -> Dim:
    heads = Heads.of(task)
    cycles = sizes.select(_has_few_queries(heads), unpacked.cost(task, heads), packed.cost(task, heads))
    return cycles + costs.STEP_CYCLES


@algorithm("attention", p.Attention, _cost, writes_anywhere=True)
def attention(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Attention)
    output = task.output
    if output.strides[-1] != 1 and output.shape[-1] != 1:
        task.copy(task.perform(task.primitive, task.inputs, View.new(output.shape, output.dtype)), output)
        return
    inputs = list(task.inputs)
    for index in (0, -2, -1) if task.primitive.rotation else (0,):  # the queries, and the tables that turn them
        inputs[index] = task.channels_last(inputs[index])
    heads = Heads.of(replace(task, inputs=inputs))
    few = f"at most {_MOST_UNPACKED_ROWS} queries share their keys"
    task.choose(
        Alternative(few, _has_few_queries(heads), lambda side: unpacked.Unpacked(side, heads).emit()),
        Alternative("many queries", 1, lambda side: packed.Packed(side, heads).emit()),
    )
