"""Links LLVM's ELF objects into one position-independent image.

Linking at compile time means that running a stored program needs neither LLVM nor its version.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import NamedTuple

_SYMBOL_TABLE, _RELOCATIONS = 2, 4  # kinds of section
_ALLOCATED = 2  # a section's flag
_FUNCTION = 2  # a kind of symbol
_RELATIVE_32 = (2, 4, 261)  # x86-64's PC32 and PLT32, and AArch64's PREL32
_ARM_PAGE = 275
_ARM_BRANCHES = (282, 283)
_ARM_LOW_BITS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}  # each with the shift of its access size
# A stub jumps through the word at its byte 8.
_X86_STUB = bytes.fromhex("ff2502000000cccc")
_ARM_STUB = struct.pack("<II", 0x58000050, 0xD61F0200)


class Linked(NamedTuple):
    code: bytes
    symbols: dict[str, list[int]]  # each function's offset and size
    imports: dict[str, int]  # for each function of the C library, the offset of the word that takes its address


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Linker:
    def __init__(self) -> None:
        self.code = bytearray()
        self.symbols: dict[str, list[int]] = {}
        self.relocations: list[tuple[int, int, int | str, int]] = []  # place, kind, offset or name, addend

    def append(self, data: bytes, alignment: int) -> int:
        self.code += bytes(-len(self.code) % max(alignment, 1))
        self.code += data
        return len(self.code) - len(data)

    def add_object(self, elf: bytes) -> None:
        (table,) = struct.unpack_from("<Q", elf, 40)
        (count,) = struct.unpack_from("<H", elf, 60)
        sections = [_Section(*struct.unpack_from("<IIQQQQIIQQ", elf, table + 64 * i)) for i in range(count)]

        def content(section: _Section) -> bytes:
            return elf[section.offset : section.offset + section.size]

        places = {
            index: self.append(content(section), max(section.alignment, 64))
            for index, section in enumerate(sections)
            if section.flags & _ALLOCATED
        }
        symbol_table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
        names = content(sections[symbol_table.link])
        targets: list[int | str] = []
        for start, info, _, section_index, value, size in struct.iter_unpack("<IBBHQQ", content(symbol_table)):
            name = names[start : names.index(0, start)].decode()
            targets.append(places[section_index] + value if section_index in places else name)
            if section_index in places and info & 15 == _FUNCTION:
                self.symbols[name] = [places[section_index] + value, size]
        for section in sections:
            if section.kind == _RELOCATIONS and section.info in places:
                for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", content(section)):
                    self.relocations.append((places[section.info] + offset, kind, targets[symbol], addend))

    def patch(self, place: int, kind: int, destination: int) -> None:
        (word,) = struct.unpack_from("<I", self.code, place)
        if kind in _RELATIVE_32:
            word = (destination - place) & 0xFFFFFFFF
        elif kind == _ARM_PAGE:
            pages = (destination >> 12) - (place >> 12)
            word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
        elif kind in _ARM_BRANCHES:
            word |= (destination - place) >> 2 & 0x3FFFFFF
        elif kind in _ARM_LOW_BITS:
            word |= (destination & 0xFFF) >> _ARM_LOW_BITS[kind] << 10
        else:
            raise NotImplementedError(f"ELF relocation type {kind}")
        struct.pack_into("<I", self.code, place, word)


def link(objects: Iterable[bytes], *, arm: bool) -> Linked:
    linker = _Linker()
    for elf in objects:
        linker.add_object(elf)
    stubs: dict[str, int] = {}
    for place, kind, target, addend in linker.relocations:
        if isinstance(target, str):
            if target not in linker.symbols and target not in stubs:
                stubs[target] = linker.append((_ARM_STUB if arm else _X86_STUB) + bytes(8), 16)
            target = stubs[target] if target in stubs else linker.symbols[target][0]
        linker.patch(place, kind, target + addend)
    return Linked(bytes(linker.code), linker.symbols, {name: stub + 8 for name, stub in stubs.items()})
