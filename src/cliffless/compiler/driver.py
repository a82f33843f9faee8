"""`cliffless_run`: the native loop that evaluates a program's sizes and calls its steps.

The sizes and steps are a table rather than straight-line code, as LLVM's time grows faster than a function's length.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from cliffless.codegen import system
from cliffless.codegen.function import Function, Routine, Variable
from cliffless.codegen.registers import Index, Register
from cliffless.compiler.backend import Backend
from cliffless.plan.instructions import INSTRUCTION_WORDS, Operation
from cliffless.runtime import abi

_PAUSE_AFTER_NS = 50_000_000
_RUNNING = -100


def _floor_divide(dividend: Register, divisor: Register) -> Register:
    special = (divisor + 1).within(2)  # 0 and -1 would trap
    safe = special.select(1, divisor)
    quotient = dividend / safe
    remainder = dividend - quotient * safe
    rounded = quotient - (~remainder.equals(0) & ((remainder ^ safe) < 0)).to(np.int64)
    return special.select(dividend * divisor, rounded)


_PLAIN: dict[Operation, Callable[[Register, Register], Register]] = {
    Operation.FLOOR_DIVIDE: _floor_divide,
    Operation.MINIMUM: Register.at_most,
    Operation.MAXIMUM: Register.at_least,
    Operation.LESS: lambda b, c: (b < c).to(np.int64),
    Operation.EQUAL: lambda b, c: b.equals(c).to(np.int64),
}
_CHECKED = {Operation.ADD: "add", Operation.SUBTRACT: "sub", Operation.MULTIPLY: "mul"}


@lru_cache(maxsize=16)
def driver(backend: Backend) -> Routine:
    code = Function("cliffless_run", backend.target, 1)
    registers = code.pointer_to(code.parameters[0], np.int64)
    instructions = code.pointer_to(registers[abi.INSTRUCTIONS], np.int32)
    callers_mode = system.flush_denormals(code)
    launcher = backend.launcher(code, registers)
    position = Variable(registers[abi.POSITION])
    status = Variable(code.index(_RUNNING))
    first_repeat = Variable(code.index(0))  # when a loop first went round

    def stop_if(condition: Register, reason: Index) -> None:
        with code.when(condition):
            status.value = code.index(reason)

    def plain(compute: Callable[[Register, Register], Register]) -> None:
        registers[a] = compute(registers[b], registers[c])

    def checked(name: str) -> None:
        registers[a], overflowed = registers[b].checked(name, registers[c])
        stop_if(overflowed, abi.OVERFLOW)

    def move_if() -> None:
        registers[a] = registers[c].equals(0).select(registers[a], registers[b])

    def load() -> None:
        registers[a] = code.pointer_to(registers[b] + registers[c], np.int64)[0]

    def read() -> None:
        registers[a] = launcher.read(registers[b] + registers[c])

    def jump_unless() -> None:
        with code.when(registers[a].equals(0)):
            position.value = b

    def repeat() -> None:
        now = system.nanoseconds(code)
        position.value = b
        first_repeat.value = first_repeat.value.equals(0).select(now, first_repeat.value)
        stop_if(now - first_repeat.value > _PAUSE_AFTER_NS, abi.PAUSED)

    def step() -> None:
        tail = instructions + position.value
        tracing = registers[abi.TRACE] > 0
        trace = code.pointer_to(registers[abi.TRACE], np.int64)
        with code.when(tracing):
            trace[0] = a
            trace[1] = system.nanoseconds(code)
        launcher.launch(registers[abi.CODE] + tail[0].to(np.int64), tail + 1, registers[b])
        position.value += c + 1
        with code.when(tracing):
            trace[2], registers[abi.TRACE] = system.nanoseconds(code), (trace + 3).address
            stop_if(registers[abi.TRACE] >= registers[abi.TRACE_END], abi.PAUSED)
        with code.when(registers[abi.STOP] > 0):
            stop_if(code.pointer_to(registers[abi.STOP], np.int64)[0] > 0, abi.PAUSED)

    cases: dict[int, Callable[[], None]] = {
        **{operation: partial(plain, compute) for operation, compute in _PLAIN.items()},
        **{operation: partial(checked, name) for operation, name in _CHECKED.items()},
        Operation.MOVE_IF: move_if,
        Operation.LOAD: load,
        Operation.READ: read,
        Operation.JUMP_UNLESS: jump_unless,
        Operation.REPEAT: repeat,
        Operation.EVENT_UNLESS: lambda: stop_if(registers[a].equals(0), b),
        Operation.STEP: step,
        Operation.FINISH: lambda: stop_if(code.constant(True, np.bool_), abi.DONE),
    }
    with code.forever():
        operation, a, b, c = (instructions[position.value + word].to(np.int64) for word in range(INSTRUCTION_WORDS))
        position.value += INSTRUCTION_WORDS
        code.switch(operation, cases)
        code.leave_if(~status.value.equals(_RUNNING))
    registers[abi.POSITION] = position.value
    launcher.finish()
    system.set_float_mode(code, callers_mode)
    code.return_value(status.value)
    return code.finish(exact_name=True)
