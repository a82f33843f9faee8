"""Choices that the driver makes in each run, from sizes alone.

Nothing is compiled or cached for them, and no condition depends on the threads, so results repeat to the bit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Generic, TypeVar

from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.probes import Probes

T = TypeVar("T")
_WORTHWHILE_GAIN = 1.15  # an algorithm that gains less at every size is not worth its compile time


@dataclass(frozen=True)
class Alternative(Generic[T]):
    """One side of a choice. `emit` adds its steps to the task that it is given."""

    when: str  # the condition in words, for `explain`
    condition: Dim
    emit: Callable[[T], None]


def exclusive(alternatives: Sequence[Alternative[T]]) -> Iterator[tuple[Alternative[T], Dim]]:
    """Those that can run, each with the condition that it is the first to hold."""
    none_so_far: Dim = 1
    for alternative in alternatives:
        if (taken := none_so_far * alternative.condition) != 0:
            yield alternative, taken
        none_so_far = none_so_far * (1 - alternative.condition)
    assert none_so_far == 0, "the last alternative's condition must be 1"


def worth_keeping(costs: Sequence[Dim], counts: Sequence[Dim]) -> list[int]:
    """The positions of the first cost, and of each other that is clearly the least at some size.

    `counts` are the elements of the task's tensors, which show the sizes at which it cannot run.
    """
    if len(costs) == 1 or all(isinstance(cost, int) for cost in costs):
        return [0]
    probes = Probes(costs, counts)
    kept = [0]
    least = probes.evaluate(costs[0])
    for position, cost in enumerate(costs[1:], 1):
        cycles = probes.evaluate(cost)
        if (probes.possible & (cycles * _WORTHWHILE_GAIN < least)).any():
            kept.append(position)
            least = least.clip(max=cycles)
    return kept


def is_least(cost: Dim, others: Sequence[Dim]) -> Dim:
    return sizes.less(cost, reduce(sizes.minimum, others)) if others else 1
