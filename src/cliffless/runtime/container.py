"""A `Program` as one file: the format of .cliff files and of the cache.

    prefix (64 bytes) | weights | code | pool code | instructions | registers | description (JSON)

The prefix keeps its meaning in every version. The description names each section's place, and readers ignore keys
that they do not know, so a later release adds to it without a new version. The weights come first so that mapping the
file from its start puts them on huge pages, with no padding.

A file with programs for several targets has another layout, which `bundle` builds from the same parts.
"""

from __future__ import annotations

import json
import mmap
import os
import struct
from collections.abc import Iterable

import numpy as np

from cliffless.errors import ModelError, UnsupportedError
from cliffless.runtime import abi
from cliffless.runtime.program import Image, Json, Program
from cliffless.runtime.systems import system
from cliffless.version import __version__

try:
    from zlib_ng.zlib_ng import crc32  # as fast as memory, where zlib's takes most of a large model's start
except ModuleNotFoundError:  # an install with NumPy alone
    from zlib import crc32

MAGIC = b"\x89CLIFF\r\n"
PROGRAM_VERSION = 1
BUNDLE_VERSION = 2
NEWEST_VERSION = BUNDLE_VERSION

# The magic, a CRC-32 of all that follows it, the version, the file's size, the offset of the JSON that ends the file,
# and in a bundle a CRC-32 of that JSON.
PREFIX = struct.Struct("<8sIIQQI28x")
CHECKED_FROM = 12
UNREADABLE = (ValueError, LookupError, TypeError, RecursionError)  # what reading a wrong description raises
_PLAIN_FIELDS = {"abi": int, "target": dict, "metadata": dict} | dict.fromkeys(
    ("inputs", "outputs", "events", "steps"), list
)
_LATER_FIELDS = {"device": str, "system": str, "spare_bytes": int}  # first-release files get `Program`'s defaults
_PIECE_BYTES = 2**18  # read at a time, so that they are checked while they are in the CPU's cache
MAPPED_FROM = system.HUGE_PAGE // 4  # a smaller file is not worth sharing, so it is copied


def encode(program: Program, origin: Json | None = None) -> list[memoryview]:
    """The file's content, in pieces, so that the weights are not copied. The cache notes an entry's `origin`."""
    weights = memoryview(program.weights)
    code, description = describe(program, (PREFIX.size, len(weights)), PREFIX.size + len(weights))
    if origin:
        description["origin"] = origin
    return with_prefix(PROGRAM_VERSION, [weights, *code], as_text(description))


def describe(program: Program, weights: tuple[int, int], start: int) -> tuple[list[memoryview], Json]:
    """The sections after the weights, which are to lie from `start`, and the description. `weights` is their place."""
    sections = {
        "image": program.image.code,
        "pool": program.pool.code,
        "instructions": program.instructions,
        "registers": program.registers,
    }
    places = {"weights": list(weights)}
    for name, section in sections.items():
        places[name] = [start, len(section)]
        start += len(section)
    description = {name: getattr(program, name) for name in (*_PLAIN_FIELDS, *_LATER_FIELDS)} | {
        "written_by": __version__,
        "sections": places,
        "image": {"symbols": program.image.symbols, "imports": program.image.imports},
        "pool": {"symbols": program.pool.symbols, "imports": program.pool.imports},
    }
    return [memoryview(section) for section in sections.values()], description


def as_text(description: Json) -> memoryview:
    return memoryview(json.dumps(description, separators=(",", ":")).encode())


def checksum_of(pieces: Iterable[memoryview], checksum: int = 0) -> int:
    for piece in pieces:
        checksum = crc32(piece, checksum)
    return checksum


def with_prefix(version: int, sections: list[memoryview], text: memoryview, text_checksum: int = 0) -> list[memoryview]:
    """A whole file, which ends with `text`."""
    body = [*filter(len, sections), text]
    size = PREFIX.size + sum(map(len, body))
    fields = (version, size, size - len(text), text_checksum)
    checksum = checksum_of(body, crc32(PREFIX.pack(MAGIC, 0, *fields)[CHECKED_FROM:]))
    return [memoryview(PREFIX.pack(MAGIC, checksum, *fields)), *body]


def is_bundle(descriptor: int) -> bool:
    """Reads the prefix of a file that was just opened, and goes back to its start."""
    prefix = os.read(descriptor, PREFIX.size)
    os.lseek(descriptor, 0, os.SEEK_SET)
    if len(prefix) < PREFIX.size:
        return False
    magic, _, version, *_ = PREFIX.unpack(prefix)
    return bool(magic == MAGIC and version == BUNDLE_VERSION)


def read(descriptor: int, name: str, *, resident: bool = True) -> Program:
    """Maps a file that was just opened. Checking it also takes the page faults that the first call would.

    Without `resident` the weights stay out of memory, until `make_resident`.
    """
    size = os.fstat(descriptor).st_size
    if size >= MAPPED_FROM:
        return _decode(system.map_file(descriptor, size), name, descriptor, resident)
    return read_copy(descriptor, name)


def read_copy(descriptor: int, name: str) -> Program:
    """Reads a file that was just opened into this process's own memory, where no later write to it can reach."""
    size = os.fstat(descriptor).st_size
    memory = memoryview(system.private_memory(size, huge_pages=True))
    with open(descriptor, "rb", closefd=False) as file:
        return _decode(memory[: file.readinto(memory[:size])], name)


def read_labels(descriptor: int) -> tuple[Json, Json]:
    """A file's target and its origin, unchecked. The weights are not read."""
    with open(descriptor, "rb", closefd=False) as file:
        *_, start, _ = PREFIX.unpack(file.read(PREFIX.size).ljust(PREFIX.size, b"\0"))
        file.seek(start)
        description = json.load(file)
    target = description["target"]
    return {"name": str(target["name"]), "features": list(map(str, target["features"]))}, dict(
        description.get("origin", {})
    )


def make_resident(program: Program) -> None:
    weights = np.frombuffer(program.weights, np.uint8)
    weights[: len(weights) - program.spare_bytes : mmap.PAGESIZE].sum()


def from_bytes(data: bytes, name: str) -> Program:
    memory = system.private_memory(len(data), huge_pages=True)
    memory.write(data)
    return _decode(memoryview(memory)[: len(data)], name)


def checksum_of_file(descriptor: int, start: int, end: int, checksum: int = 0) -> int:
    """Reads the file rather than its mapping, which would make these bytes resident."""
    os.lseek(descriptor, start, os.SEEK_SET)
    for offset in range(start, end, _PIECE_BYTES):
        checksum = crc32(os.read(descriptor, min(_PIECE_BYTES, end - offset)), checksum)
    return checksum


def _checksum(content: memoryview, spare_bytes: int, weights_end: int, descriptor: int | None) -> int:
    if descriptor is None or not 0 < spare_bytes <= weights_end - PREFIX.size:
        return crc32(content[CHECKED_FROM:])
    start = weights_end - spare_bytes
    checksum = checksum_of_file(descriptor, start, weights_end, crc32(content[CHECKED_FROM:start]))
    return crc32(content[weights_end:], checksum)


def damaged(name: str, reason: str) -> ModelError:
    return ModelError(f"{name} is damaged: {reason}. Copy it again, or make it anew with `cliffless compile`")


def require_size(name: str, expected: int, found: int) -> None:
    if expected != found:
        raise damaged(name, f"it should have {expected:,} bytes, and has {found:,}")


def require_checksum(name: str, expected: int, found: int) -> None:
    if expected != found:
        raise damaged(name, "its checksum does not match")


def require_interface(name: str, program: Program) -> None:
    if program.abi > abi.ABI_VERSION:
        raise _too_new(name, "runtime interface", program.abi, abi.ABI_VERSION)


def _decode(content: memoryview, name: str, descriptor: int | None = None, resident: bool = True) -> Program:
    """`descriptor` is the file that `content` maps, if it does."""
    if content[: len(MAGIC)] != MAGIC:
        raise ModelError(f"{name} is not a compiled model. Make one with `cliffless compile MODEL -o FILE.cliff`")
    if len(content) < PREFIX.size:
        raise damaged(name, f"it ends after {len(content)} bytes")
    _, checksum, version, size, start, _ = PREFIX.unpack_from(content)
    require_size(name, size, len(content))

    def verify(spare_bytes: int = 0, weights_end: int = 0) -> None:
        require_checksum(name, checksum, _checksum(content, spare_bytes, weights_end, descriptor))
        if version > NEWEST_VERSION:
            raise _too_new(name, "format", version, NEWEST_VERSION)

    try:
        program = described(json.loads(bytes(content[start:])), content[:start])
    except UNREADABLE as error:
        verify()  # either of these faults would be the cause
        raise damaged(name, f"its description cannot be read ({error})") from error
    verify(program.spare_bytes if resident else len(program.weights), PREFIX.size + len(program.weights))
    require_interface(name, program)
    return program


def _too_new(name: str, what: str, found: int, known: int) -> UnsupportedError:
    return UnsupportedError(
        f"{name} needs version {found} of the {what}, and cliffless {__version__} knows up to {known}."
        " Upgrade cliffless, or compile the model again"
    )


def described(description: Json, content: memoryview) -> Program:
    """The program that `describe` gave this description of. `content` is the file's."""

    def section(name: str) -> memoryview:
        start, size = description["sections"][name]
        if not PREFIX.size <= start <= start + size <= len(content):
            raise ValueError(f"the section {name!r} lies outside the file")
        return content[start : start + size]

    def image(name: str) -> Image:
        return Image(bytes(section(name)), dict(description[name]["symbols"]), dict(description[name]["imports"]))

    fields = _PLAIN_FIELDS | {name: kind for name, kind in _LATER_FIELDS.items() if name in description}
    for name, kind in fields.items():
        if not isinstance(description[name], kind):
            raise TypeError(f"{name!r} has the wrong type")
    return Program(
        image=image("image"),
        pool=image("pool"),
        instructions=bytes(section("instructions")),
        registers=bytes(section("registers")),
        weights=section("weights"),
        **{name: description[name] for name in fields},
    )
