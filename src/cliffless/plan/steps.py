"""A step: one launch of a kernel, with its arguments. Every back end describes its work this way."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

from cliffless.graph import sizes
from cliffless.graph.model import SourceNode
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View

THREADS = sizes.symbol("threads", 1, low=1, high=2**16)


class Code(Protocol):
    """A kernel's code, which only its back end reads. Equal code has an equal name."""

    @property
    def name(self) -> str: ...


@dataclass(eq=False)
class Fault:
    """A failure that only the data shows. In the message, the first {} is the culprit, and the rest are `values`."""

    message: str
    values: tuple[Dim, ...]


@dataclass(eq=False)
class Hint:
    """A view's address, for prefetching alone. The memory plan does not count it as a use."""

    view: View


Argument: TypeAlias = Dim | View | Fault | Hint


class Condition(NamedTuple):
    """One of the choices that lead to a step."""

    when: str  # in words
    holds: Dim


@dataclass(eq=False)
class Step:
    code: Code
    arguments: list[Argument]  # a view stands for its first element's address
    chunks: Dim  # independent pieces of the work, which may run in any order or all at once
    kernel: str
    reason: str
    output: View
    flops: Dim = 0
    slow: bool = False
    may_overwrite: list[View] = field(default_factory=list)  # inputs whose every element is read before it is written
    sources: tuple[SourceNode, ...] = ()
    conditions: tuple[Condition, ...] = ()  # the outermost first
    updates: View | None = None  # an input that may be the output itself, to which the step then adds only what is new

    @property
    def taken(self) -> Dim:
        """Whether it runs, by the sizes."""
        return sizes.product(condition.holds for condition in self.conditions)

    @property
    def launched_chunks(self) -> Dim:
        """Zero where the output is empty."""
        return self.chunks * sizes.less(0, self.output.count)

    @property
    def views(self) -> list[View]:
        return [argument for argument in self.arguments if isinstance(argument, View)]
