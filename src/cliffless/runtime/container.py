"""A `Program` as one file: the format of .cliff files and of the cache.

    prefix (64 bytes) | weights | code | pool code | instructions | registers | description (JSON)

The prefix keeps its meaning in every version. The description names each section's place, and readers ignore keys
that they do not know, so a later release adds to it without a new version. The weights come first so that mapping the
file from its start puts them on huge pages, with no padding.
"""

from __future__ import annotations

import json
import mmap
import os
import struct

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
FORMAT_VERSION = 1

# The magic, a CRC-32 of all that follows it, the version, the file's size and the description's offset.
_PREFIX = struct.Struct("<8sIIQQ32x")
_CHECKED_FROM = 12
_PLAIN_FIELDS = {"abi": int, "target": dict, "metadata": dict} | dict.fromkeys(
    ("inputs", "outputs", "events", "steps"), list
)
_LATER_FIELDS = {"device": str, "system": str, "spare_bytes": int}  # first-release files get `Program`'s defaults
_PIECE_BYTES = 2**18  # read at a time, so that they are checked while they are in the CPU's cache
_MAPPED_FROM = system.HUGE_PAGE // 4  # a smaller file is not worth sharing, so it is copied


def encode(program: Program, origin: Json | None = None) -> list[memoryview]:
    """The file's content, in pieces, so that the weights are not copied. The cache notes an entry's `origin`."""
    sections = {
        "weights": memoryview(program.weights),
        "image": memoryview(program.image.code),
        "pool": memoryview(program.pool.code),
        "instructions": memoryview(program.instructions),
        "registers": memoryview(program.registers),
    }
    places, end = {}, _PREFIX.size
    for name, section in sections.items():
        places[name] = [end, section.nbytes]
        end += section.nbytes
    description = {name: getattr(program, name) for name in (*_PLAIN_FIELDS, *_LATER_FIELDS)} | {
        "written_by": __version__,
        "sections": places,
        "image": {"symbols": program.image.symbols, "imports": program.image.imports},
        "pool": {"symbols": program.pool.symbols, "imports": program.pool.imports},
    }
    if origin:
        description["origin"] = origin
    text = json.dumps(description, separators=(",", ":")).encode()
    body = [*(section.cast("B") for section in sections.values() if section.nbytes), memoryview(text)]
    checksum = crc32(_PREFIX.pack(MAGIC, 0, FORMAT_VERSION, end + len(text), end)[_CHECKED_FROM:])
    for piece in body:
        checksum = crc32(piece, checksum)
    return [memoryview(_PREFIX.pack(MAGIC, checksum, FORMAT_VERSION, end + len(text), end)), *body]


def read(descriptor: int, name: str, *, resident: bool = True) -> Program:
    """Maps a file that was just opened. Checking it also takes the page faults that the first call would.

    Without `resident` the weights stay out of memory, until `make_resident`.
    """
    size = os.fstat(descriptor).st_size
    if size >= _MAPPED_FROM:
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
        *_, start = _PREFIX.unpack(file.read(_PREFIX.size).ljust(_PREFIX.size, b"\0"))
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


def _checksum(content: memoryview, spare_bytes: int, weights_end: int, descriptor: int | None) -> int:
    """Spare weights are read from the file rather than through its mapping, which would make them resident."""
    if descriptor is None or not 0 < spare_bytes <= weights_end - _PREFIX.size:
        return crc32(content[_CHECKED_FROM:])
    start = weights_end - spare_bytes
    checksum = crc32(content[_CHECKED_FROM:start])
    os.lseek(descriptor, start, os.SEEK_SET)
    for offset in range(start, weights_end, _PIECE_BYTES):
        checksum = crc32(os.read(descriptor, min(_PIECE_BYTES, weights_end - offset)), checksum)
    return crc32(content[weights_end:], checksum)


def _decode(content: memoryview, name: str, descriptor: int | None = None, resident: bool = True) -> Program:
    """`descriptor` is the file that `content` maps, if it does."""

    def damaged(reason: str) -> ModelError:
        return ModelError(f"{name} is damaged: {reason}. Copy it again, or make it anew with `cliffless compile`")

    if content[: len(MAGIC)] != MAGIC:
        raise ModelError(f"{name} is not a compiled model. Make one with `cliffless compile MODEL -o FILE.cliff`")
    if len(content) < _PREFIX.size:
        raise damaged(f"it ends after {len(content)} bytes")
    _, checksum, version, size, start = _PREFIX.unpack_from(content)
    if size != len(content):
        raise damaged(f"it should have {size:,} bytes, and has {len(content):,}")

    def verify(spare_bytes: int = 0, weights_end: int = 0) -> None:
        if _checksum(content, spare_bytes, weights_end, descriptor) != checksum:
            raise damaged("its checksum does not match")
        if version > FORMAT_VERSION:
            raise _too_new(name, "format", version, FORMAT_VERSION)

    try:
        program = _program(json.loads(bytes(content[start:])), content[:start])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        verify()  # either of these faults would be the cause
        raise damaged(f"its description cannot be read ({error})") from error
    verify(program.spare_bytes if resident else len(program.weights), _PREFIX.size + len(program.weights))
    if program.abi > abi.ABI_VERSION:
        raise _too_new(name, "runtime interface", program.abi, abi.ABI_VERSION)
    return program


def _too_new(name: str, what: str, found: int, known: int) -> UnsupportedError:
    return UnsupportedError(
        f"{name} needs version {found} of the {what}, and cliffless {__version__} knows up to {known}."
        " Upgrade cliffless, or compile the model again"
    )


def _program(description: Json, content: memoryview) -> Program:
    def section(name: str) -> memoryview:
        start, size = description["sections"][name]
        if not _PREFIX.size <= start <= start + size <= len(content):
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
