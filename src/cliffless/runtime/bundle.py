"""A .cliff file that holds a program for each of several CPU targets.

    prefix (64 bytes) | weights | each program's code and description | index (JSON)

A tensor that several programs pack alike is stored once. The index gives each program's target, the extents of the file
that it needs, and their checksum, so a session reads nothing of the other programs.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import NamedTuple

from cliffless.errors import UnsupportedError
from cliffless.runtime import container, cpu
from cliffless.runtime.container import PREFIX, checksum_of, checksum_of_file, require_checksum
from cliffless.runtime.program import Json, Program, target_label
from cliffless.runtime.systems import system

_CHECKED_WHOLE_BELOW = 2**22  # which takes about a millisecond, and finds damage that only another CPU would meet


class Extent(NamedTuple):
    start: int
    size: int
    is_spare: bool = False  # weights that a mapped file leaves on disk, as `Program.spare_bytes` does

    @property
    def end(self) -> int:
        return self.start + self.size


class Member(NamedTuple):
    """A program as the index lists it."""

    target: Json
    system: str
    weights: list[Extent]  # in the file's order
    code: Extent  # all its other sections
    description: Extent
    checksum: int  # of `extents`

    @property
    def extents(self) -> list[Extent]:
        return [*self.weights, self.code, self.description]

    @property
    def weight_bytes(self) -> int:
        return sum(extent.size for extent in self.weights)

    @property
    def missing_flags(self) -> list[str]:
        return sorted(cpu.required_flags(self.target) - cpu.cpu_flags())


class Share(NamedTuple):
    """A program whose weights lie in blocks that others may read too."""

    program: Program  # its offsets of weights count from the start of its first block
    blocks: dict[int, bool]  # the number of each block that it reads, in order, and whether it is spare


def encode(shares: Sequence[Share], blocks: Sequence[list[memoryview]]) -> list[memoryview]:
    """The file's content, in pieces. A block is tensors that lie one after another."""
    end = PREFIX.size
    places = []
    for block in blocks:
        places.append(Extent(end, sum(map(len, block))))
        end = places[-1].end
    sections = [tensor for block in blocks for tensor in block]
    members = []
    for program, numbers in shares:
        weights = [places[number]._replace(is_spare=is_spare) for number, is_spare in numbers.items()]
        span = (weights[0].start, weights[-1].end - weights[0].start) if weights else (PREFIX.size, 0)
        code, description = container.describe(program, span, end)
        text = container.as_text(description)
        code_place = Extent(end, sum(map(len, code)))
        text_place = Extent(code_place.end, len(text))
        checksum = checksum_of([*(tensor for number in numbers for tensor in blocks[number]), *code, text])
        members.append(Member(program.target, program.system, weights, code_place, text_place, checksum))
        sections += [*code, text]
        end = text_place.end
    index = container.as_text({"programs": [member._asdict() for member in members]})
    return container.with_prefix(container.BUNDLE_VERSION, sections, index, checksum_of([index]))


class Bundle:
    """An open file for which `container.is_bundle` holds."""

    def __init__(self, descriptor: int, name: str):
        self._descriptor = descriptor
        self._name = name
        prefix = bytearray(PREFIX.size)
        self._read_into(memoryview(prefix), 0)
        _, self._checksum, _, self._size, index_start, index_checksum = PREFIX.unpack(prefix)
        container.require_size(name, self._size, os.fstat(descriptor).st_size)
        if self._size < _CHECKED_WHOLE_BELOW:
            self.check_whole()
        # A damaged offset may point anywhere, so the index is checked before memory is taken for it.
        index_start = min(index_start, self._size)
        require_checksum(name, index_checksum, checksum_of_file(descriptor, index_start, self._size))
        index = bytearray(self._size - index_start)
        self._read_into(memoryview(index), index_start)
        try:
            self.members = _members(json.loads(index), index_start)
        except container.UNREADABLE as error:
            raise container.damaged(name, f"its index cannot be read ({error})") from error

    def check_whole(self) -> None:
        found = checksum_of_file(self._descriptor, container.CHECKED_FROM, self._size)
        require_checksum(self._name, self._checksum, found)

    def best(self) -> Member | None:
        """Of the programs that this machine can run, the one that uses the most of its instructions."""
        runnable = [member for member in self.members if member.system == system.NAME and not member.missing_flags]
        return max(runnable, key=lambda member: len(cpu.required_flags(member.target)), default=None)

    def require_best(self) -> Member:
        if member := self.best():
            return member
        raise UnsupportedError(
            f"{self._name} has no program that this machine can run: {'; '.join(map(_obstacle, self.members))}."
            f" Compile the model again, and add --target {cpu.host_target_name()}"
        )

    def read(self, member: Member, *, may_map: bool) -> Program:
        """Its `weights` may span blocks of other programs, which are never read and take no memory."""
        is_mapped = may_map and self._size >= container.MAPPED_FROM
        content = system.map_file(self._descriptor, self._size) if is_mapped else self._copy(member.extents)
        checksum = 0
        for extent in member.extents:
            if is_mapped and extent.is_spare:
                checksum = checksum_of_file(self._descriptor, extent.start, extent.end, checksum)
            else:
                checksum = checksum_of([content[extent.start : extent.end]], checksum)
        require_checksum(self._name, member.checksum, checksum)
        try:
            text = bytes(content[member.description.start : member.description.end])
            program = container.described(json.loads(text), content)
        except container.UNREADABLE as error:
            raise container.damaged(self._name, f"a program's description cannot be read ({error})") from error
        container.require_interface(self._name, program)
        return program

    def _copy(self, extents: list[Extent]) -> memoryview:
        """Memory of the file's size, of which only these extents are filled."""
        memory = memoryview(system.private_memory(self._size, huge_pages=True))
        for extent in extents:
            self._read_into(memory[extent.start : extent.end], extent.start)
        return memory

    def _read_into(self, memory: memoryview, start: int) -> None:
        """A file that is cut short meanwhile leaves zeros, which fail their checksum."""
        os.lseek(self._descriptor, start, os.SEEK_SET)
        with open(self._descriptor, "rb", closefd=False) as file:
            file.readinto(memory)


def _obstacle(member: Member) -> str:
    if member.system != system.NAME:
        return f"{target_label(member.target)} is for {member.system}"
    return f"for {target_label(member.target)} this CPU lacks {', '.join(member.missing_flags)}"


def _members(index: Json, end: int) -> list[Member]:
    """Raises one of `container.UNREADABLE` unless the index lists programs that lie before `end`."""

    def extent(fields: Sequence[int]) -> Extent:
        start, size, is_spare = fields
        if not (isinstance(start, int) and isinstance(size, int) and PREFIX.size <= start <= start + size <= end):
            raise ValueError("a program lies outside the file")
        return Extent(start, size, bool(is_spare))

    def member(entry: Json) -> Member:
        target = {"name": str(entry["target"]["name"]), "features": list(map(str, entry["target"]["features"]))}
        weights = list(map(extent, entry["weights"]))
        code, description = extent(entry["code"]), extent(entry["description"])
        return Member(target, str(entry["system"]), weights, code, description, entry["checksum"])

    if not index["programs"]:
        raise ValueError("it lists no program")
    return list(map(member, index["programs"]))
