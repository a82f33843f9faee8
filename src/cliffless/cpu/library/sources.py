"""The files that a C compiler turns into a library: the header, the program's tables, and its code and weights."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterable, Iterator
from importlib import resources
from string import Template

import numpy as np

from cliffless.runtime import abi
from cliffless.runtime.cpu import required_flags
from cliffless.runtime.program import Image, Json, Program

_STUB_BYTES = 16  # the linker's stub for an import, with the import's word at its middle
_EAX, _EBX, _ECX = 0, 1, 2
# Where the CPU reports each flag: CPUID's leaf, subleaf, register and bit, or on Arm a bit of AT_HWCAP (leaf 0) or
# AT_HWCAP2 (leaf 1).
_FLAG_BITS = {
    flag: (*place, bit)
    for place, bits in [
        ((1, 0, _ECX), {"ssse3": 9, "fma": 12, "cx16": 13, "sse4_1": 19, "sse4_2": 20, "movbe": 22, "popcnt": 23}),
        ((1, 0, _ECX), {"avx": 28, "f16c": 29}),
        ((7, 0, _EBX), {"bmi1": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28}),
        ((7, 0, _EBX), {"avx512bw": 30, "avx512vl": 31}),
        ((7, 0, _ECX), {"avx512_vnni": 11}),
        ((7, 1, _EAX), {"avx_vnni": 4}),
        ((0x80000001, 0, _ECX), {"abm": 5}),
        ((0, 0, 0), {"asimd": 1, "atomics": 8, "asimddp": 20}),
        ((1, 0, 0), {"i8mm": 13}),
    ]
    for flag, bit in bits.items()
}


def files(program: Program, prefix: str, *, arm: bool) -> dict[str, bytes | memoryview | mmap.mmap]:
    return {
        "interface.h": _header(program, prefix).encode(),
        "runtime.c": _template("runtime.c").encode(),
        "tables.h": "\n".join([*_constants(program, prefix), *_tables(program), ""]).encode(),
        "program.s": "\n".join([*_assembly(program, arm=arm), ""]).encode(),
        "image.bin": program.image.code,
        "pool.bin": program.pool.code,
        "instructions.bin": program.instructions,
        "registers.bin": program.registers,
        "weights.bin": program.weights,
    }


def _template(name: str) -> str:
    return resources.files("cliffless.cpu.library").joinpath(name).read_text(encoding="utf-8")


def _string(text: str) -> str:
    """A C literal that is also safe inside a comment, whatever the model's author wrote."""
    plain = re.compile(rb"[\w .,:;'()\[\]{}=+/-]")
    data = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if plain.match(bytes([byte])) else f"\\{byte:03o}" for byte in data) + '"'


def _outputs(program: Program) -> list[Json]:
    return [array for event in program.events if event["kind"] == "outputs" for array in event["arrays"]]


def _header(program: Program, prefix: str) -> str:
    def describe(side: str, index: int, port: Json) -> str:
        sizes = port.get("dims", port["shape"]) or ()
        shape = ", ".join(str(size) if isinstance(size, int) else "?" for size in sizes)
        return f" *   {side}[{index}]  {_string(port['name'])}  {port['dtype']}  [{shape}]"

    sides = ("inputs", program.inputs), ("outputs", program.outputs)
    ranks = [len(port["dims"]) for port in program.inputs] + [len(array["shape"]) for array in _outputs(program)]
    return Template(_template("interface.h")).substitute(
        name=prefix,
        NAME=prefix.upper(),
        target=" +".join([program.target["name"], *program.target["features"]]),
        ports="\n".join(describe(side, index, port) for side, ports in sides for index, port in enumerate(ports)),
        inputs=len(program.inputs),
        outputs=len(program.outputs),
        rank=max([8, *ranks]),
    )


def _constants(program: Program, prefix: str) -> Iterator[str]:
    yield f"#define API(name) {prefix}_##name"
    yield f"#define INPUTS {len(program.inputs)}\n#define OUTPUTS {len(program.outputs)}"
    yield f"#define REGISTER_BYTES {len(program.registers)}"
    yield f"#define TARGET {_string(program.target['name'])}"
    for name, number in vars(abi).items():
        if name.isupper():
            yield f"#define ABI_{name} ({number})"
    yield f"#define ABI_RECORD_WORDS {abi.record_words(abi.MOST_THREADS - 1)}"


def _numbers(numbers: Iterable[int]) -> str:
    """A counted list."""
    listed = list(numbers)
    return f"{{{len(listed)}, (const int64_t[]){{{', '.join(map(str, listed or [0]))}}}}}"


def _array(declaration: str, rows: Iterable[str]) -> str:
    """It ends with a row of zeros, since C has no empty arrays."""
    return f"static const struct {declaration}[] = {{\n" + "".join(f"    {{{row}}},\n" for row in rows) + "    {0}};"


def _tables(program: Program) -> Iterator[str]:
    def port(port: Json) -> str:
        dims = _numbers(-1 if size is None else size for size in port.get("dims", ()))
        return f"{_string(port['name'])}, {np.dtype(port['dtype']).itemsize}, {port.get('register', 0)}, {dims}"

    first = 0

    def event(event: Json) -> str:
        nonlocal first
        if event["kind"] == "failure":
            return f"FAILURE, .message = {_string(event['message'])}, .values = {_numbers(event['values'])}"
        if event["kind"] == "memory":
            return "MEMORY, .pointer = {pointer}, .capacity = {capacity}, .needed = {needed}".format_map(event)
        start, first = first, first + len(event["arrays"])
        return f"NEW_OUTPUTS, .first = {start}, .end = {first}"

    flags = sorted(required_flags(program.target))
    yield _array("flag flags", (f'"{flag}", {", ".join(map(str, _FLAG_BITS[flag]))}' for flag in flags))
    yield _array("port input_ports", map(port, program.inputs))
    yield _array("port output_ports", map(port, program.outputs))
    yield _array("event events", map(event, program.events))
    arrays = (f"{array['index']}, {array['register']}, {_numbers(array['shape'])}" for array in _outputs(program))
    yield _array("array arrays", arrays)


def _image(name: str, image: Image, entry: str, *, arm: bool) -> Iterator[str]:
    """The code, with a jump through the dynamic linker in place of each stub, and names for profilers."""
    yield f".text\n.balign 4096\n.globl cliffless_{name}\n.hidden cliffless_{name}\ncliffless_{name}:"
    position = 0
    for function, word in sorted(image.imports.items(), key=lambda item: item[1]):
        stub = word - _STUB_BYTES // 2
        if stub > position:
            yield f'.incbin "{name}.bin", {position}, {stub - position}'
        position = stub + _STUB_BYTES
        yield (f"b {function}" if arm else f"jmp {function}@PLT") + f"\n.balign {_STUB_BYTES}"
    if position < len(image.code):
        yield f'.incbin "{name}.bin", {position}'
    for symbol, (offset, size) in image.symbols.items():
        label = f'"{symbol}"' if name == "image" or symbol == entry else f'"{name}.{symbol}"'
        yield f".set {label}, cliffless_{name} + {offset}\n.type {label}, %function\n.size {label}, {size}"
    yield f".globl {entry}\n.hidden {entry}"


def _assembly(program: Program, *, arm: bool) -> Iterator[str]:
    yield from _image("image", program.image, "cliffless_run", arm=arm)
    yield from _image("pool", program.pool, "cliffless_worker", arm=arm)
    for name in "instructions", "registers", "weights":
        yield f".section .rodata\n.balign 64\n.globl cliffless_{name}\n.hidden cliffless_{name}\ncliffless_{name}:"
        yield f'.incbin "{name}.bin"\n.zero 64'
    yield '.section .note.GNU-stack, "", %progbits'
