"""Lowers a repeated task once. A decoder's thirty attentions differ only in their buffers and in the names of sizes.

A task that reads a constant is lowered each time, since an algorithm may look at its values, and packs them.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Atom, Dim, Size
from cliffless.plan.lowering import StepsFor
from cliffless.plan.steps import Condition, Fault, Hint, Step
from cliffless.plan.views import Buffer, View


class _Pattern:
    """A task with its buffers and atoms numbered as they appear. Tasks with equal keys get alike steps."""

    def __init__(self, primitive: p.Primitive, views: Sequence[View]):
        self.buffers: dict[Buffer, int] = {}
        self.atoms: dict[Atom, int] = {}
        self._definitions: list[Hashable] = []
        self.key = self._shape_of((primitive, *views)), tuple(self._definitions)

    def _shape_of(self, part: Any) -> Hashable:
        if isinstance(part, Size):
            return Size, *((tuple(map(self._number, monomial)), coefficient) for monomial, coefficient in part.terms)
        if isinstance(part, Buffer):
            return self.buffers.setdefault(part, len(self.buffers)), self._shape_of(part.size), part.external
        if isinstance(part, tuple | list):
            return tuple(map(self._shape_of, part))
        if is_dataclass(part):
            return self._shape_of([type(part).__qualname__, *(getattr(part, field.name) for field in fields(part))])
        return part.hex() if isinstance(part, float) else part  # 0.0 equals -0.0

    def _number(self, atom: Atom) -> int:
        if atom not in self.atoms:
            self._definitions.append((atom.kind, self._shape_of(atom.arguments), atom.low, atom.high, atom.hint))
            self.atoms[atom] = len(self.atoms)
        return self.atoms[atom]


class _Renaming:
    """Turns one task's steps into those of another with the same key. Scratch and the like are made anew."""

    def __init__(self, old: _Pattern, new: _Pattern):
        self._buffers = dict(zip(old.buffers, new.buffers))
        self._faults: dict[Fault, Fault] = {}
        self._size = sizes.Renaming(dict(zip(old.atoms, new.atoms)))

    def step(self, step: Step) -> Step:
        return replace(
            step,
            arguments=list(map(self._argument, step.arguments)),
            chunks=self._size(step.chunks),
            output=self._view(step.output),
            flops=self._size(step.flops),
            may_overwrite=list(map(self._view, step.may_overwrite)),
            conditions=tuple(Condition(when, self._size(holds)) for when, holds in step.conditions),
            updates=step.updates and self._view(step.updates),
        )

    def _argument(self, argument: Dim | View | Fault | Hint) -> Dim | View | Fault | Hint:
        match argument:
            case View():
                return self._view(argument)
            case Hint():
                return Hint(self._view(argument.view))
            case Fault():
                return self._faults.setdefault(argument, Fault(argument.message, self._sizes(argument.values)))
        return self._size(argument)

    def _sizes(self, dims: Sequence[Dim]) -> tuple[Dim, ...]:
        return tuple(map(self._size, dims))

    def _view(self, view: View) -> View:
        if view.buffer not in self._buffers:
            self._buffers[view.buffer] = replace(view.buffer, size=self._size(view.buffer.size))
        buffer = self._buffers[view.buffer]
        return View(buffer, view.dtype, self._sizes(view.shape), self._sizes(view.strides), self._size(view.offset))


class _Lowered(NamedTuple):
    pattern: _Pattern
    steps: list[Step]


def once_for_repeats(steps_for: StepsFor) -> StepsFor:
    """`steps_for` must leave the buffers that it is given as they are."""
    lowered: dict[Hashable, _Lowered] = {}

    def shared_steps_for(primitive: p.Primitive, inputs: Sequence[View], output: View) -> list[Step]:
        if isinstance(primitive, p.Chain) or any(view.buffer.constant is not None for view in inputs):
            return steps_for(primitive, inputs, output)
        pattern = _Pattern(primitive, [*inputs, output])
        if first := lowered.get(pattern.key):
            return list(map(_Renaming(first.pattern, pattern).step, first.steps))
        lowered[pattern.key] = _Lowered(pattern, steps_for(primitive, inputs, output))
        return lowered[pattern.key].steps

    return shared_steps_for
