"""Writes the driver's instructions, and gives sizes their registers."""

from __future__ import annotations

from array import array
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cliffless.errors import ModelError
from cliffless.graph import sizes
from cliffless.graph.sizes import Atom, Dim, Size
from cliffless.plan.instructions import Operation
from cliffless.runtime import abi
from cliffless.runtime.program import Json

_OF_ATOMS = {
    "floordiv": Operation.FLOOR_DIVIDE,
    "multiply": Operation.MULTIPLY,
    "min": Operation.MINIMUM,
    "max": Operation.MAXIMUM,
    "less": Operation.LESS,
    "equal": Operation.EQUAL,
}


class Assembler:
    """Its methods take and return the numbers of registers."""

    def __init__(self) -> None:
        self.words = array("i")
        self.registers = array("q", [0] * abi.FIXED_REGISTERS)
        self.events: list[Json] = []
        self._constants: dict[int, int] = {}
        self._fixed: set[int] = set()
        self._symbols: dict[Atom, int] = {}
        self._computed: ChainMap[object, int] = ChainMap()

    def new(self, value: int = 0) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def constant(self, value: int) -> int:
        if not -sizes.INT64_MAX - 1 <= value <= sizes.INT64_MAX:
            raise ModelError(f"the model leads to a size of {value}, which does not fit in 64 bits")
        if value not in self._constants:
            self._constants[value] = self.new(value)
            self._fixed.add(self._constants[value])
        return self._constants[value]

    def emit(self, operation: Operation, a: int = 0, b: int = 0, c: int = 0) -> None:
        self.words.extend((operation, a, b, c))

    def move(self, destination: int, source: int) -> None:
        self.emit(Operation.MOVE_IF, destination, source, self.constant(1))

    def copy(self, source: int) -> int:
        self.move(result := self.new(), source)
        return result

    def compute(self, operation: Operation, b: int, c: int) -> int:
        """The operands must keep their values for the rest of the scope, since the result is reused."""
        neutral = {Operation.ADD: 0, Operation.MULTIPLY: 1}.get(operation)
        for kept, other in (b, c), (c, b):
            if other in self._fixed and self.registers[other] == neutral:
                return kept
        if b in self._fixed and c in self._fixed and operation in (Operation.ADD, Operation.MAXIMUM):
            values = self.registers[b], self.registers[c]
            return self.constant(sum(values) if operation == Operation.ADD else max(values))
        if (operation, b, c) not in self._computed:
            self._computed[operation, b, c] = self.new()
            self.emit(operation, self._computed[operation, b, c], b, c)
        return self._computed[operation, b, c]

    def bind(self, symbol: Dim, register: int) -> None:
        atom = sizes.as_atom(symbol)
        assert atom is not None
        self._symbols[atom] = register

    def size(self, dim: Dim) -> int:
        if not isinstance(dim, Size):
            return self.constant(int(dim))
        if dim not in self._computed:
            total = self.constant(0)
            for monomial, coefficient in dim.terms:
                term = self.constant(1)
                for factor in (*map(self._atom, monomial), self.constant(coefficient)):
                    term = self.compute(Operation.MULTIPLY, term, factor)
                total = self.compute(Operation.ADD, total, term)
            self._computed[dim] = total
        return self._computed[dim]

    def _atom(self, atom: Atom) -> int:
        if atom.kind == "symbol":
            if atom not in self._symbols:
                self._symbols[atom] = self.new()
            return self._symbols[atom]
        if atom not in self._computed:
            self._computed[atom] = self._derive(atom.kind, [self.size(argument) for argument in atom.arguments])
        return self._computed[atom]

    def _derive(self, kind: str, arguments: Sequence[int]) -> int:
        if kind in _OF_ATOMS:
            return self.compute(_OF_ATOMS[kind], *arguments)
        result = self.copy(arguments[-1])
        if kind == "select":
            self.emit(Operation.MOVE_IF, result, arguments[1], arguments[0])
        else:  # a broadcast: any member that is not 1
            for member in arguments[:-1]:
                self.emit(Operation.MOVE_IF, result, member, self.compute(Operation.SUBTRACT, member, self.constant(1)))
        return result

    def event_unless(self, condition: int, **event: object) -> None:
        self.emit(Operation.EVENT_UNLESS, condition, len(self.events))
        self.events.append(event)

    def event(self, **event: object) -> None:
        self.event_unless(self.constant(0), **event)

    @contextmanager
    def only_if(self, condition: int) -> Iterator[None]:
        """What is computed in here is forgotten afterwards, as it may not have run."""
        self.emit(Operation.JUMP_UNLESS, condition)
        destination = len(self.words) - 2
        self._computed = self._computed.new_child()
        yield
        self._computed = self._computed.parents
        self.words[destination] = len(self.words)
