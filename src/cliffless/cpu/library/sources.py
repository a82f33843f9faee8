"""The files that a C compiler turns into a library: the header, the program's tables, and its code and weights."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterable, Iterator
from importlib import resources
from string import Template

import numpy as np

from cliffless.runtime import abi
from cliffless.runtime.cpu import ARM_FLAGS, X86_FLAGS, required_flags
from cliffless.runtime.memory import CALLS_IN_PERIOD, KEPT_BYTES, LIMIT_VARIABLE, MOST_PREPARED_BYTES
from cliffless.runtime.pool import THREADS_VARIABLE
from cliffless.runtime.program import Image, Json, Program
from cliffless.runtime.systems import linux

_STUB_BYTES = 16  # the linker's stub for an import, with the import's word at its middle


def files(program: Program, prefix: str, *, arm: bool) -> dict[str, bytes | memoryview | mmap.mmap]:
    return {
        "interface.h": _header(program, prefix).encode(),
        "runtime.c": _template("runtime.c").encode(),
        "system.h": _template("system.h").encode(),
        "tables.h": "\n".join([*_constants(program, prefix), *_rules(program), *_tables(program), ""]).encode(),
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
    yield f"#define IMAGE_BYTES {len(program.image.code)}"
    yield f"#define INSTRUCTION_BYTES {len(program.instructions)}"
    yield f"#define USUAL_WEIGHT_BYTES {len(program.weights) - program.spare_bytes}"
    yield f"#define EVENTS {len(program.events)}"
    yield f"#define TARGET {_string(program.target['name'])}"
    for name, number in vars(abi).items():
        if name.isupper():
            yield f"#define ABI_{name} ({number})"
    yield f"#define ABI_RECORD_WORDS {abi.record_words(abi.MOST_THREADS - 1)}"


def _rules(program: Program) -> Iterator[str]:
    """The Python runtime's own numbers and names, so that the two cannot differ in them."""

    def flag(name: str) -> str:
        place = f".bit = {ARM_FLAGS[name]}" if name in ARM_FLAGS else ", ".join(map(str, X86_FLAGS[name]))
        return f"{_string(name)}, {place}"

    yield f"#define HUGE_PAGE {linux.HUGE_PAGE}"
    yield f"#define SLOW_PERCENT {linux.SLOW_PERCENT}"
    yield f"#define MOST_PREPARED_BYTES {MOST_PREPARED_BYTES}"
    yield f"#define CALLS_IN_PERIOD {CALLS_IN_PERIOD}"
    yield f"#define KEPT_BYTES {KEPT_BYTES}"
    yield f"#define LIMIT_VARIABLE {_string(LIMIT_VARIABLE)}"
    yield f"#define THREADS_VARIABLE {_string(THREADS_VARIABLE)}"
    yield _array("flag flags", map(flag, sorted(required_flags(program.target))))
    for name, versions in linux.CGROUP_FILES.items():
        lists = ", ".join(f"{{{', '.join(map(_string, names))}}}" for names in versions)
        yield f"static const struct controller {name}_controller = {{{_string(name)}, {lists}}};"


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
        nominal = _numbers(port.get("nominal", ()))
        item_bytes = np.dtype(port["dtype"]).itemsize
        return f"{_string(port['name'])}, {item_bytes}, {port.get('register', 0)}, {dims}, {nominal}"

    first = 0

    def event(event: Json) -> str:
        nonlocal first
        if event["kind"] == "failure":
            return f"FAILURE, .message = {_string(event['message'])}, .values = {_numbers(event['values'])}"
        if event["kind"] == "memory":
            return "MEMORY, .pointer = {pointer}, .capacity = {capacity}, .needed = {needed}".format_map(event)
        start, first = first, first + len(event["arrays"])
        return f"NEW_OUTPUTS, .first = {start}, .end = {first}"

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
