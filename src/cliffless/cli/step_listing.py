"""The text of `explain`: a program's inputs, outputs and steps."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple, TypeAlias

from cliffless.cli.printing import byte_count, counted, shape_text
from cliffless.measure.inputs.folding import fold
from cliffless.runtime.program import Json, Program
from cliffless.session.precision import is_compiled_in_bfloat16

_MOST_NUMBERS = 12

Taken: TypeAlias = Mapping[str, Set[int]]  # the numbers of the steps that run, by the label of the inputs' shapes


class _Entry(NamedTuple):
    """A step as it is listed."""

    number: int
    kernel: str
    nodes: str
    shape: str
    reason: str
    when: str  # empty for a step that always runs
    taken_at: tuple[str, ...]


def program_lines(title: str, program: Program, taken: Taken, every_row: bool) -> Iterator[str]:
    yield f"{title}, for {' +'.join([program.target['name'], *program.target['features']])}"
    if is_compiled_in_bfloat16(program.target):
        yield "  layers multiply in bfloat16, and sum in float32"
    yield from _port_lines("input ", program.inputs, every_row)
    yield from _port_lines("output", program.outputs, every_row)
    yield ""
    units = _units(program.steps, taken)
    rows = [(_nodes_of(unit), unit[0].number if every_row else _likeness(unit)) for unit in units]
    for nodes, indexes in fold(rows):
        yield from _unit_lines([units[index] for index in indexes], nodes, knows_taken=bool(taken))
    yield ""
    yield from _summary(program.steps, taken)
    yield f"weights {byte_count(len(program.weights))}, code {byte_count(len(program.image.code))}"


def _port_lines(side: str, ports: Sequence[Json], every_row: bool) -> Iterator[str]:
    kinds = [f"{port['type']}  {shape_text(port['shape'])}" for port in ports]
    rows = [(port["name"], port["name"] if every_row else kind) for port, kind in zip(ports, kinds)]
    for name, indexes in fold(rows):
        yield f"  {side}  {name}  {kinds[indexes[0]]}"


def _units(steps: Sequence[Json], taken: Taken) -> list[list[_Entry]]:
    """Each is a step that always runs, or all the steps of one choice."""
    groups = itertools.groupby(range(len(steps)), lambda number: steps[number].get("choice", number))
    return [[_entry(number, steps[number], taken) for number in numbers] for _, numbers in groups]


def _entry(number: int, step: Json, taken: Taken) -> _Entry:
    mark = "  [HOST STEP]" if step["host"] else "  [SLOW PATH]" if step["slow"] else ""
    nodes = ", ".join(f"{name} ({operator})" if name else operator for name, operator in step["nodes"])
    when = ", and ".join(step.get("when", ()))
    taken_at = tuple(label for label, numbers in taken.items() if number in numbers)
    return _Entry(number, step["kernel"] + mark, nodes, step["shape"], step["reason"], when, taken_at)


def _nodes_of(unit: Sequence[_Entry]) -> str:
    return ", ".join(dict.fromkeys(entry.nodes for entry in unit if entry.nodes))


def _likeness(unit: Sequence[_Entry]) -> Hashable:
    return tuple(entry._replace(number=0, nodes="") for entry in unit)


def _unit_lines(alike: Sequence[Sequence[_Entry]], nodes: str, knows_taken: bool) -> Iterator[str]:
    """The first of some units that differ only in the numbers of their nodes."""
    unit = alike[0]
    again = f"{counted(len(alike), 'time')}, at steps {_listed([each[0].number for each in alike])}"
    common = {"nodes": nodes, "occurs": again if len(alike) > 1 else ""}
    if not unit[0].when:
        yield from _step_lines(unit[0], "", common)
        return
    yield "      a choice, made in each run from the sizes"
    yield from _field_lines("", common)
    for (when, taken_at), entries in itertools.groupby(unit, lambda entry: (entry.when, entry.taken_at)):
        verdict = f"  [TAKEN at {'; '.join(taken_at)}]" if taken_at else "  [not taken]"
        yield from _field_lines("", {"when": when + (verdict if knows_taken else "")})
        for entry in entries:
            yield from _step_lines(entry, "    ", {})


def _step_lines(entry: _Entry, indent: str, fields: Mapping[str, str]) -> Iterator[str]:
    yield f"{entry.number:4}  {indent}{entry.kernel}"
    yield from _field_lines(indent, {**fields, "shape": entry.shape, "why": entry.reason})


def _field_lines(indent: str, fields: Mapping[str, str]) -> Iterator[str]:
    return (f"        {indent}{key:7}{text}" for key, text in fields.items() if text)


def _summary(steps: Sequence[Json], taken: Taken) -> Iterator[str]:
    slow = {number for number, step in enumerate(steps) if step["slow"] or step["host"]}
    yield f"{counted(len(steps), 'step')}, {_verdict(slow)}"
    if any("when" in step for step in steps):
        for label, numbers in taken.items():
            yield f"{len(numbers)} of them run at {label}, {_verdict(slow & numbers)}"


def _verdict(slow: Set[int]) -> str:
    return f"off the fast path: {_listed(sorted(slow))}" if slow else "all on the fast path"


def _listed(numbers: Sequence[int]) -> str:
    shown = ", ".join(map(str, numbers[:_MOST_NUMBERS]))
    return f"{shown} and {len(numbers) - _MOST_NUMBERS} more" if len(numbers) > _MOST_NUMBERS else shown
