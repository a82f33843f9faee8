"""The memory plan: which buffers lie above which.

The order is fixed here, at the nominal sizes. In a run each offset is the highest end among the buffers
below it, so the plan is right for every size, and tight for sizes in proportion to the nominal ones.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.schedule import Action, Choice, steps_of, views_of
from cliffless.plan.steps import THREADS, Step
from cliffless.plan.views import Buffer, View

_THREAD_COUNTS = (1, 4, 16)
_CLOSE_ENOUGH = 1.03
_MOST_NEIGHBOURS = 32  # slots already alive when one begins, on average


@dataclass(eq=False)
class Slot:
    """A place in the arena, for a buffer and those that overwrite it in turn."""

    buffers: list[Buffer]
    first: int  # the positions of the first and the last action that use it
    last: int
    alignment: int = 1
    needed: Dim = 1  # 0 at the sizes where no alternative that uses it runs
    below: list[Slot] = field(default_factory=list)

    @cached_property
    def size(self) -> Dim:
        return sizes.round_up(self.buffers[0].size, self.alignment) * self.needed


def _fills_buffer(view: View) -> bool:
    return view.is_dense and view.offset == 0 and view.count * view.dtype.itemsize == view.buffer.size


def slots_of(actions: Sequence[Action], placed: Container[Buffer], alignment: int) -> list[Slot]:
    """A slot for each buffer that is not `placed` already, shared where a step can work in place."""
    slots: dict[Buffer, Slot] = {}
    for position, action in enumerate(actions):
        for buffer in (view.buffer for view in views_of(action)):
            if buffer.constant is None and not buffer.external and buffer not in placed:
                slots.setdefault(buffer, Slot([buffer], position, position, alignment)).last = position
    for position, action in enumerate(actions):
        if isinstance(action, Choice):
            for buffer, needed in _temporaries(action).items():
                if (slot := slots.get(buffer)) and slot.first == slot.last:
                    slot.needed = needed
        if isinstance(action, Step | Choice):
            _share_in_place(slots, position, action)
    return list(dict.fromkeys(slots.values()))


def _temporaries(choice: Choice) -> dict[Buffer, Dim]:
    """For each buffer but the output's, whether a step that uses it runs."""
    needed: dict[Buffer, Dim] = {}
    for step in choice.steps:
        for view in step.views:
            needed[view.buffer] = sizes.maximum(needed.get(view.buffer, 0), step.taken)
    needed.pop(choice.output.buffer, None)
    return needed


def _share_in_place(slots: dict[Buffer, Slot], position: int, action: Step | Choice) -> None:
    """Puts the output in the place of an operand that dies here, if one may be overwritten."""
    output = action.output
    new = slots.get(output.buffer)
    if not (new and new.first == position and _fills_buffer(output)):
        return
    for view in (view for step in steps_of(action) for view in step.may_overwrite):
        old = slots.get(view.buffer)
        if not (old and old.last == position and old.needed == 1 and _fills_buffer(view)):
            continue
        is_alike = view.count == output.count and view.buffer.size == output.buffer.size
        if is_alike and _may_overwrite(steps_of(action), view.buffer, output.buffer):
            old.buffers += new.buffers
            old.last = new.last
            slots[output.buffer] = old
            return


def _may_overwrite(steps: Sequence[Step], operand: Buffer, output: Buffer) -> bool:
    """Whether, in each alternative, one step alone uses the two, and reads each element before it writes there."""
    users = [step for step in steps if any(view.buffer in (operand, output) for view in step.views)]

    def works_in_place(step: Step) -> bool:
        is_allowed = any(view.buffer is operand and _fills_buffer(view) for view in step.may_overwrite)
        reads = [view.buffer for view in step.views].count(operand)
        return is_allowed and reads == 1 and step.output.buffer is output and _fills_buffer(step.output)

    return all(map(works_in_place, users)) and len({step.conditions for step in users}) == len(users)


def _neighbours(slots: Sequence[Slot]) -> dict[Slot, list[Slot]]:
    neighbours: dict[Slot, list[Slot]] = {slot: [] for slot in slots}
    alive: list[Slot] = []
    for slot in sorted(slots, key=lambda slot: slot.first):
        alive = [other for other in alive if other.last >= slot.first]
        for other in alive:
            neighbours[slot].append(other)
            neighbours[other].append(slot)
        alive.append(slot)
    return neighbours


def _first_fit(order: Sequence[Slot], size: dict[Slot, int], neighbours: dict[Slot, list[Slot]]) -> dict[Slot, int]:
    offsets: dict[Slot, int] = {}
    for slot in order:
        offset = 0
        for start, end in sorted((offsets[n], offsets[n] + size[n]) for n in neighbours[slot] if n in offsets):
            if start >= offset + size[slot]:
                break
            offset = max(offset, end)
        offsets[slot] = offset
    return offsets


def _orders(slots: Sequence[Slot], size: dict[Slot, int], neighbours: dict[Slot, list[Slot]]) -> list[list[Slot]]:
    """Orders in which to place the slots. No one of them is best for every network."""

    def crowding(slot: Slot) -> float:
        return size[slot] + sum(size[other] for other in neighbours[slot]) / (slot.last - slot.first + 1)

    keys: list[Callable[[Slot], float]] = [
        lambda slot: -size[slot],
        lambda slot: -size[slot] * (slot.last - slot.first + 1),
        lambda slot: -crowding(slot),
        lambda slot: slot.first,
    ]
    return [sorted(slots, key=key) for key in keys]


def _is_crowded(slots: Sequence[Slot]) -> bool:
    """Whether so many slots are alive together that comparing each with its neighbours would take quadratic time."""
    ends = sorted(slot.last for slot in slots)
    starts = sorted(slot.first for slot in slots)
    # When a slot starts, those that are alive have started before it and have not ended.
    pairs = sum(started - bisect_left(ends, start) for started, start in enumerate(starts))
    return pairs > _MOST_NEIGHBOURS * len(slots)


def _best_fit(slots: Sequence[Slot], size: dict[Slot, int]) -> dict[Slot, int]:
    """Allocates and frees in the order of time, as `malloc` would. It is less tight, and takes n log n."""
    offsets: dict[Slot, int] = {}
    gaps = [(2 * sum(size.values()), 0)]  # (length, start), in order; the one on top is always the longest
    starting = {0: gaps[0][0]}  # each gap's end, by its start
    ending = {gaps[0][0]: 0}  # each gap's start, by its end

    def take(start: int) -> int:
        end = starting.pop(start)
        del ending[end], gaps[bisect_left(gaps, (end - start, start))]
        return end

    def give(start: int, end: int) -> None:
        end = take(end) if end in starting else end
        if start in ending:
            take(start := ending[start])
        if start < end:
            starting[start], ending[end] = end, start
            insort(gaps, (end - start, start))

    events = [(slot.first, False, slot) for slot in slots] + [(slot.last, True, slot) for slot in slots]
    for _, ends, slot in sorted(events, key=lambda event: event[:2]):
        if ends:
            give(offsets[slot], offsets[slot] + size[slot])
        else:
            offsets[slot] = start = gaps[bisect_left(gaps, (size[slot], 0))][1]
            give(start + size[slot], take(start))
    return offsets


def _adopt(offsets: dict[Slot, int]) -> list[Slot]:
    """Lays the slots from the bottom up. Each rests on those that are topmost at some moment of its life."""
    stacked = sorted(offsets, key=offsets.__getitem__)
    changes = [-1]  # the positions at which the topmost slot changes
    tops: list[Slot | None] = [None]
    for slot in stacked:
        first = bisect_right(changes, slot.first) - 1
        last = bisect_right(changes, slot.last) - 1
        slot.below = [top for top in dict.fromkeys(tops[first : last + 1]) if top]
        start, stop = bisect_left(changes, slot.first), bisect_right(changes, slot.last + 1)
        changes[start:stop] = [slot.first, slot.last + 1]
        tops[start:stop] = [slot, tops[stop - 1]]
    return stacked


def stack(slots: Sequence[Slot]) -> list[Slot]:
    """Fills in `below`, and returns the slots from the bottom up.

    Scratch grows with the threads, so of several plans it takes the one whose worst waste over thread counts is least.
    """
    neighbours = None if _is_crowded(slots) else _neighbours(slots)
    distinct = {slot.size for slot in slots}
    scenarios = [{dim: max(sizes.evaluate(dim, {THREADS: count}), 1) for dim in distinct} for count in _THREAD_COUNTS]
    least = [max(peak_live(slots, scenario.__getitem__), 1) for scenario in scenarios]

    def waste(offsets: dict[Slot, int]) -> float:
        stacked = _adopt(offsets)
        return max(height(stacked, scenario.__getitem__) / best for scenario, best in zip(scenarios, least))

    plans: list[tuple[float, dict[Slot, int]]] = []
    for scenario in scenarios:
        size = {slot: scenario[slot.size] for slot in slots}
        if neighbours is None:
            tried = [_best_fit(slots, size)]
        else:
            tried = [_first_fit(order, size, neighbours) for order in _orders(slots, size, neighbours)]
        plans += [(waste(plan), plan) for plan in tried]
        wasted, best_plan = min(plans, key=lambda pair: pair[0])
        if wasted <= _CLOSE_ENOUGH:
            break
    return _adopt(best_plan)


def height(stacked: Sequence[Slot], value: Callable[[Dim], int]) -> int:
    """The bytes that these stacked slots take, given the value of each size."""
    ends: dict[Slot, int] = {}
    for slot in stacked:
        ends[slot] = max((ends[other] for other in slot.below), default=0) + value(slot.size)
    return max(ends.values(), default=0)


def peak_live(slots: Sequence[Slot], value: Callable[[Dim], int]) -> int:
    """The most bytes alive at one time, which no plan can beat."""
    changes = [
        change for slot in slots for change in ((slot.first, value(slot.size)), (slot.last + 1, -value(slot.size)))
    ]
    live = peak = 0
    for _, change in sorted(changes):
        live += change
        peak = max(peak, live)
    return peak
