"""What every generator starts from: the text of a Triton function, and its arguments."""

from __future__ import annotations

import hashlib
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from cliffless.cuda.targets import Architecture
from cliffless.graph import sizes
from cliffless.graph.formula import BOOL, DType
from cliffless.graph.sizes import Dim, Shape
from cliffless.plan.steps import Argument, Fault
from cliffless.plan.views import View
from cliffless.runtime.cuda.layout import MOST_ARGUMENTS
from cliffless.runtime.device import NoGpuError

WIDEST_LOAD = 16  # in bytes
_WIDEST_VECTOR = 8  # in elements. Finer hints would only keep layers from sharing kernels.
_IMPORTS = """import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait, libdevice
"""


class Parameter(NamedTuple):
    name: str
    type: str  # as Triton spells it
    divisor: int = 1  # what it is known to be a multiple of. Without that, loads are not vectors.


# The launcher gives every kernel these two after its own arguments.
_CONTEXT = (Parameter("counters", "*i32", WIDEST_LOAD), Parameter("report", "*i64", 8))


@dataclass(frozen=True)
class TritonKernel:
    """A finished kernel. Equal code gets an equal name, and so is compiled once."""

    name: str
    text: str
    parameters: tuple[Parameter, ...]
    warps: int
    stages: int  # of a product's pipeline, and 1 in other kernels

    @property
    def argument_count(self) -> int:
        return len(self.parameters) - len(_CONTEXT)


class Span(NamedTuple):
    """A variable that counts through some axes of a tensor, and another that says where it is in range."""

    counter: str
    inside: str | None
    axes: Sequence[int]


def divisor(dim: Dim, most: int = _WIDEST_VECTOR) -> int:
    return math.gcd(most, *(coefficient for _, coefficient in sizes.terms_of(dim)))


def power_of_two(count: int, low: int, high: int) -> int:
    """The least that covers `count`, within the bounds."""
    return min(max(1 << max(count - 1, 0).bit_length(), low), high)


def _pointer_type(dtype: DType) -> str:
    prefix = {"f": "fp", "i": "i", "u": "u", "b": "u"}[dtype.kind]
    return f"*{prefix}{8 * dtype.itemsize}"


def _alignment(view: View) -> int:
    alignment = divisor(view.offset * view.dtype.itemsize, WIDEST_LOAD)
    # A loop's stacked outputs lie end to end, so each is aligned only to its own size.
    return divisor(view.buffer.size, alignment) if view.buffer.external else alignment


def _runs(shape: Shape, strides: Shape) -> list[tuple[Dim, Dim]]:
    """(count, stride) of each group of axes that steps evenly through memory, innermost first."""
    runs: list[tuple[Dim, Dim]] = []
    for size, stride in zip(reversed(shape), reversed(strides)):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        elif size != 1:
            runs.append((size, stride))
    return runs


class Kernel:
    """One block runs it for each of the step's chunks. Indices have 32 bits, which `passes.limits` makes safe."""

    def __init__(self, name: str, architecture: Architecture):
        self.name = name
        self.arguments: list[Argument] = []
        self._parameters: list[Parameter] = []
        self._lines: list[str] = []
        self._depth = 1
        if architecture.overlaps_launches:
            self.write("gdc_launch_dependents()\ngdc_wait()")
        self.write("block = tl.program_id(0)")

    def write(self, text: str) -> None:
        self._lines += ["    " * self._depth + line for line in textwrap.dedent(text).strip().splitlines()]

    @contextmanager
    def under(self, header: str) -> Iterator[None]:
        """The body of a `for` or an `if`."""
        self.write(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def _receive(self, name: str, argument: Argument, kind: str, known_divisor: int = 1) -> str:
        if any(parameter.name == name for parameter in self._parameters):
            name = f"{name}_{len(self._parameters)}"
        self._parameters.append(Parameter(name, kind, known_divisor))
        self.arguments.append(argument)
        return name

    def size(self, name: str, dim: Dim) -> str:
        return self._receive(name, dim, "i32")

    def aligned_size(self, name: str, dim: Dim) -> str:
        """A stride, or a count along contiguous elements: a size whose divisor decides how wide loads can be."""
        return self._receive(name, dim, "i32", divisor(dim))

    def wide(self, name: str, argument: Dim | Fault) -> str:
        return self._receive(name, argument, "i64")

    def pointer(self, name: str, view: View) -> str:
        return self._receive(name, view, _pointer_type(view.dtype), _alignment(view))

    def times(self, index: str, name: str, stride: Dim) -> str:
        return index if stride == 1 else f"{index} * {self.aligned_size(name, stride)}"

    def offset(self, name: str, view: View, span: Span) -> str | None:
        """How far the span's index is from the view's start, or None if the view does not vary with it."""
        runs = _runs(tuple(view.shape[a] for a in span.axes), tuple(view.strides[a] for a in span.axes))
        terms = []
        index = span.counter
        for position, (count, stride) in enumerate(runs):
            if all(later == 0 for _, later in runs[position:]):
                break
            digit = index
            if position < len(runs) - 1:
                length = (self.size if position else self.aligned_size)(f"{name}_length", count)
                digit = f"{index} % {length}"
                index = f"{index} // {length}"
            if stride != 0:
                terms.append(self.times(digit, f"{name}_stride", stride))
        return f"({' + '.join(terms)})" if terms else None

    def address(self, name: str, view: View, *spans: Span) -> str:
        """Pointers to the view's elements, in the shape of all the spans."""
        offsets = [self.offset(name, view, span) or f"{span.counter} * 0" for span in spans]
        return " + ".join([self.pointer(name, view), *offsets])

    def load(self, name: str, view: View, *spans: Span) -> str:
        """The view's elements, read only once along a span that it does not vary with."""
        offsets = [(offset, span) for span in spans if (offset := self.offset(name, view, span))]
        address = " + ".join([self.pointer(name, view), *(offset for offset, _ in offsets)])
        return loaded(address, mask_of(*(span for _, span in offsets)), view.dtype)

    def finish(self, warps: int, stages: int) -> TritonKernel:
        if len(self.arguments) > MOST_ARGUMENTS:
            raise NoGpuError(f"a {self.name} kernel would need over {MOST_ARGUMENTS} arguments")
        parameters = (*self._parameters, *_CONTEXT)
        body = "\n".join(self._lines)
        digest = hashlib.sha256(repr((body, parameters, warps, stages)).encode()).hexdigest()[:12]
        name = f"{self.name}_{digest}"
        header = f"def {name}({', '.join(parameter.name for parameter in parameters)}):"
        return TritonKernel(name, f"{_IMPORTS}\n\n@triton.jit\n{header}\n{body}\n", parameters, warps, stages)


def mask_of(*spans: Span) -> str | None:
    return " & ".join(span.inside for span in spans if span.inside) or None


def loaded(address: str, mask: str | None, dtype: DType) -> str:
    """A load that gives zeros outside the mask. A bool takes a byte in memory."""
    load = f"tl.load({address}, {mask}, 0)" if mask else f"tl.load({address})"
    return f"({load} != 0)" if dtype == BOOL else load
