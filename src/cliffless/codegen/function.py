"""A function under construction: its variables, loops, branches and calls.

It writes LLVM's text form, which is several times faster to produce than a tree of `llvmlite.ir` objects.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import INT64, Index, Register, number_text, type_text
from cliffless.codegen.targets import Target

T = TypeVar("T", Register, Pointer)
Argument = Register | Pointer


@dataclass(frozen=True)
class Routine:
    """A finished function, as a module of its own. Equal code gets an equal name, and so is compiled once."""

    name: str
    text: str
    callees: tuple[Routine, ...] = ()
    library_calls: tuple[str, ...] = ()  # as `Function.library_calls` has them


def with_callees(routines: Iterable[Routine]) -> list[Routine]:
    """Each distinct routine once, after those that it calls."""
    by_name = {each.name: each for routine in routines for each in (*with_callees(routine.callees), routine)}
    return list(by_name.values())


class Variable(Generic[T]):
    """A value that loops and branches may change. It lives in a machine register."""

    def __init__(self, initial: T):
        self._model: T = initial
        self._slot = initial.function.allocate(initial.type)
        self.value = initial

    @property
    def value(self) -> T:
        model = self._model
        name = model.function.assign(f"load {model.type}, ptr {self._slot}")
        if isinstance(model, Register):
            return Register(model.function, name, model.dtype, model.lanes)
        return Pointer(model.function, name, model.dtype)

    @value.setter
    def value(self, value: T) -> None:
        value.function.emit(f"store {value.type} {value.name}, ptr {self._slot}")


class Function:
    """A function that takes int64 arguments and returns an int64."""

    def __init__(self, name: str, target: Target, parameters: int):
        self.name, self.target = name, target
        self.parameters = [Register(self, f"%p{index}", INT64) for index in range(parameters)]
        self.declarations: dict[str, None] = {}
        self._callees: dict[Routine, None] = {}
        self._usual_calls: dict[str, None] = {}  # the names of what is called outside `rarely`
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._exits: list[str] = []
        self._count = 0

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, instruction: str) -> str:
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def allocate(self, llvm_type: str, alignment: str = "") -> str:
        self._count += 1
        self._entry.append(f"%v{self._count} = alloca {llvm_type}{alignment}")
        return f"%v{self._count}"

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emits straight-line code at the function's start, where every later block can use it."""
        body, self._lines = self._lines, self._entry
        yield
        self._lines = body

    def constant(self, number: float, dtype: DTypeLike, lanes: int = 1) -> Register:
        dtype = np.dtype(dtype)
        text = number_text(number, dtype)
        return Register(self, text if lanes == 1 else f"splat ({type_text(dtype)} {text})", dtype, lanes)

    def vector(self, numbers: Iterable[float], dtype: DTypeLike) -> Register:
        elements = [self.constant(number, dtype) for number in numbers]
        if len(elements) == 1:
            return elements[0]
        return Register(self, f"<{', '.join(map(str, elements))}>", np.dtype(dtype), len(elements))

    def index(self, index: Index) -> Register:
        return index if isinstance(index, Register) else Register(self, str(int(index)), INT64)

    def pointer_to(self, address: Register, dtype: DTypeLike) -> Pointer:
        return Pointer(self, self.assign(f"inttoptr {address} to ptr"), np.dtype(dtype))

    def stack(self, dtype: DTypeLike, count: int) -> Pointer:
        """A small array that lasts for the call."""
        dtype = np.dtype(dtype)
        return Pointer(self, self.allocate(f"[{count * dtype.itemsize} x i8]", ", align 64"), dtype)

    def _label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def _enter(self, label: str, *, coming_from: str) -> None:
        self._lines += [coming_from, f"{label}:"]

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        inside, after = self._label(), self._label()
        self._enter(inside, coming_from=f"br {condition}, label %{inside}, label %{after}")
        yield
        self._enter(after, coming_from=f"br label %{after}")

    @contextmanager
    def rarely(self, condition: Register) -> Iterator[None]:
        """As `when`, for a case that ordinary inputs never reach. `library_calls` leaves out what only it calls."""
        usual_calls = dict(self._usual_calls)
        with self.when(condition):
            yield
        self._usual_calls = usual_calls

    def either(self, condition: Register) -> Iterator[bool]:
        """An if and its else: `for holds in function.either(condition)` emits each side in turn."""
        first, second, after = self._label(), self._label(), self._label()
        self._enter(first, coming_from=f"br {condition}, label %{first}, label %{second}")
        yield True
        self._enter(second, coming_from=f"br label %{after}")
        yield False
        self._enter(after, coming_from=f"br label %{after}")

    def switch(self, selector: Register, cases: Mapping[int, Callable[[], None]]) -> None:
        labels = {number: self._label() for number in cases}
        after = self._label()
        table = " ".join(f"i64 {int(number)}, label %{label}" for number, label in labels.items())
        jump = f"switch {selector}, label %{after} [{table}]"
        for number, emit_case in cases.items():
            self._enter(labels[number], coming_from=jump)
            emit_case()
            jump = f"br label %{after}"
        self._enter(after, coming_from=jump)

    @contextmanager
    def forever(self) -> Iterator[None]:
        """A loop that ends at `leave_if`."""
        start, after = self._label(), self._label()
        self._enter(start, coming_from=f"br label %{start}")
        self._exits.append(after)
        yield
        self._enter(self._exits.pop(), coming_from=f"br label %{start}")

    def leave_if(self, condition: Register) -> None:
        """Leaves the innermost loop."""
        rest = self._label()
        self._enter(rest, coming_from=f"br {condition}, label %{self._exits[-1]}, label %{rest}")

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Register]:
        """`for index in range(start, stop, step)`, with a positive step."""
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            yield self.index(start)
            return
        counter = Variable(self.index(start))
        with self.when(counter.value < stop), self.forever():
            index = counter.value
            yield index
            counter.value = Register(self, self.assign(f"add nsw {index}, {step}"), INT64)
            self.leave_if(counter.value >= stop)

    def return_value(self, value: Index = 0) -> None:
        self._enter(self._label(), coming_from=f"ret {self.index(value)}")

    def _call_text(self, name: str, result: str, arguments: Sequence[Argument], variadic: bool = False) -> str:
        types = f"{arguments[0].type}, ..." if variadic else ", ".join(argument.type for argument in arguments)
        self.declarations[f"declare {result} @{name}({types})"] = None
        self._usual_calls[name] = None
        return f"call {result} ({types}) @{name}({', '.join(map(str, arguments))})"

    def call(
        self, name: str, arguments: Sequence[Argument], dtype: DTypeLike, lanes: int = 1, *, variadic: bool = False
    ) -> Register:
        """Calls an intrinsic, or a function of the C library."""
        dtype = np.dtype(dtype)
        text = self._call_text(name, type_text(dtype, lanes), arguments, variadic)
        return Register(self, self.assign(text), dtype, lanes)

    def call_void(self, name: str, arguments: Sequence[Argument]) -> None:
        self.emit(self._call_text(name, "void", arguments))

    def library_calls(self) -> list[str]:
        """The functions of the C library that this one calls on ordinary inputs, itself or through its callees."""
        through = {routine.name: routine.library_calls for routine in self._callees}
        names = [each for name in self._usual_calls for each in through.get(name, (name,))]
        return [name for name in dict.fromkeys(names) if not name.startswith("llvm.")]

    def _words(self, arguments: Sequence[Index | Pointer]) -> list[Register]:
        return [argument.address if isinstance(argument, Pointer) else self.index(argument) for argument in arguments]

    def call_routine(self, routine: Routine, *arguments: Index | Pointer) -> Register:
        self._callees[routine] = None
        return self.call(routine.name, self._words(arguments), INT64)

    def call_address(self, address: Register, *arguments: Index | Pointer) -> Register:
        callee = self.pointer_to(address, np.uint8)
        words = ", ".join(map(str, self._words(arguments)))
        return Register(self, self.assign(f"call i64 {callee.name}({words})"), INT64)

    def finish(self, *, exact_name: bool = False) -> Routine:
        body = "\n".join([*self._entry, *self._lines, "ret i64 0"])
        del self._entry, self._lines  # its registers refer to it, so it lasts until a collection of garbage
        parameters = ", ".join(map(str, self.parameters))
        digest = hashlib.sha256((parameters + body).encode()).hexdigest()[:12]
        name = self.name if exact_name else f"{self.name}_{digest}"
        attributes = 'nounwind "no-builtins" "min-legal-vector-width"="512" "prefer-vector-width"="512"'
        if self.target.system == "macos":
            attributes += ' "frame-pointer"="non-leaf"'  # Apple's ABI keeps x29 on a frame record
        definition = f"define i64 @{name}({parameters}) {attributes} {{\nentry:\n{body}\n}}\n"
        text = "\n".join([*self.declarations, definition])
        return Routine(name, text, tuple(self._callees), tuple(self.library_calls()))
