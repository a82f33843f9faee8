"""A graph after lowering: what happens in which order, on which buffers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from cliffless.graph import primitives as p
from cliffless.graph.model import SourceNode
from cliffless.graph.sizes import Dim
from cliffless.plan.stages import Stages
from cliffless.plan.steps import Step
from cliffless.plan.views import View


@dataclass(eq=False)
class Check:
    requirement: p.Require
    sources: tuple[SourceNode, ...]


@dataclass(eq=False)
class Read:
    """Binds symbols to the elements of a dense int64 tensor."""

    symbols: Sequence[Dim]
    source: View


@dataclass(eq=False)
class HostCall:
    primitive: p.Host
    inputs: list[View]
    outputs: list[View]
    sources: tuple[SourceNode, ...]


@dataclass(eq=False)
class Choice:
    """The steps of one task, of which some run only for some sizes. To the memory plan they are one action."""

    steps: list[Step]
    output: View


@dataclass(eq=False)
class Branch:
    condition: Dim
    sides: tuple[Schedule, Schedule]  # the true one first
    inputs: list[View]
    outputs: list[View]


@dataclass(eq=False)
class Repeat:
    """The body's results are the next carried values, then the items to stack."""

    primitive: p.Loop
    most_trips: Dim
    condition: Dim
    start: Schedule  # copies the initial values
    body: Schedule
    trip: Dim
    go_on: Dim  # known at the body's end
    carried: list[View]
    inputs: list[View]
    outputs: list[View]
    sources: tuple[SourceNode, ...]


Action: TypeAlias = Step | Choice | Check | Read | HostCall | Branch | Repeat


@dataclass(eq=False)
class Schedule:
    stages: Stages
    results: list[View]  # dense external buffers, which whoever runs the schedule provides
    actions: list[list[Action]] = field(default_factory=list)  # for each stage


def views_of(action: Action) -> list[View]:
    match action:
        case Step():
            return action.views
        case Choice():
            return [view for step in action.steps for view in step.views]
        case Read():
            return [action.source]
        case HostCall() | Branch() | Repeat():
            return action.inputs
    return []


def steps_of(action: Action) -> list[Step]:
    return action.steps if isinstance(action, Choice) else [action] if isinstance(action, Step) else []


def updated_inputs(schedule: Schedule, inputs: Sequence[View]) -> dict[int, int]:
    """The results that may lie on an input of their shape, and that input, each by its index.

    The step that updates it must be its only reader, since no other would see it as it was.
    """
    actions = [action for stage in schedule.actions for action in stage]
    reads = Counter(view.buffer for action in actions for view in views_of(action))
    input_numbers: dict[View | None, int] = {view: i for i, view in enumerate(inputs) if reads[view.buffer] == 1}
    result_numbers = {view: index for index, view in enumerate(schedule.results)}
    return {
        result_numbers[step.output]: input_numbers[step.updates]
        for step in actions
        if isinstance(step, Step) and step.output in result_numbers and step.updates in input_numbers
    }
