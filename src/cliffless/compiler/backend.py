"""What the pipeline asks of a back end."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from cliffless.codegen.function import Function, Routine
from cliffless.codegen.objects import ObjectFiles
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Register
from cliffless.codegen.targets import Target
from cliffless.graph import primitives as p
from cliffless.passes.rewriting import Pass
from cliffless.plan.steps import Code
from cliffless.plan.task import Task
from cliffless.plan.views import View
from cliffless.runtime.program import Image, Json

Progress = Callable[[int, int], None]  # how many kernels are compiled, and how many there are


class Launcher(Protocol):
    """Writes the part of the driver that starts steps."""

    def launch(self, kernel: Register, arguments: Pointer, chunks: Register) -> None:
        """`kernel` is the address of its symbol, and `arguments` are the numbers of registers."""

    def read(self, address: Register) -> Register:
        """The int64 that the steps so far have left in the device's memory."""

    def finish(self) -> None:
        """Before the driver returns, when the CPU's steps must have ended."""


class Backend(Hashable, Protocol):
    """Equal back ends generate equal code."""

    @property
    def target(self) -> Target:
        """The CPU that runs the driver."""

    @property
    def device(self) -> str:
        """Where the kernels run, as `Program.device`."""

    @property
    def alignment(self) -> int:
        """Of each buffer and each weight, in bytes."""

    def passes(self) -> Sequence[Pass]:
        """All of them, in order, since those that know the device lie among those that do not."""

    def local(self) -> Backend:
        """The back end that computes constants on this machine. It is the same for every target, and so are they."""

    def task(self, primitive: p.Primitive, inputs: Sequence[View], output: View) -> Task:
        """A task that knows this back end's algorithms."""

    def launcher(self, driver: Function, registers: Pointer) -> Launcher: ...

    def build(self, driver: Routine, kernels: Sequence[Code], objects: ObjectFiles, progress: Progress | None) -> Image:
        """The driver and the kernels as machine code, with a symbol for each name. `objects` compiles the CPU's."""

    def pool(self, objects: ObjectFiles) -> Image:
        """The code of the worker threads."""

    def describe(self) -> Json:
        """What a stored program needs of the machine, as `Program.target`."""
