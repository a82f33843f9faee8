"""A compiled model, as plain data."""

from __future__ import annotations

import mmap
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Json: TypeAlias = dict[str, Any]


def target_label(target: Json) -> str:
    """A program's target with its features, as in x86-64-v4+avx512vnni."""
    return "+".join([target["name"], *target["features"]])


class Image(NamedTuple):
    """Linked machine code that runs at any page-aligned address."""

    code: bytes
    symbols: dict[str, list[int]]  # each function's offset and size
    imports: dict[str, int]  # for each C library function, the offset of the word that takes its address


class Program(NamedTuple):
    """Sizes, pointers and conditions are named by the number of the register that holds them.

    An input has `name`, `type`, `shape` and `details` as its port does, and `dtype`, `dims` (a number for each
    fixed axis, else null), `nominal` (the shape that it was tuned for) and `register`. The caller puts there
    the address of the pointer to its contiguous data, and its shape in the registers that follow. An output has the
    same port fields and `dtype`. No output may share memory with an input, unless its `updates` is that input's index
    and they have one address and shape.

    An event is something that only the caller can do, by `kind`:

    - `failure`: raise `message`, with each {} replaced by one of `values`.
    - `memory`: grow the block at `pointer`, of `capacity` bytes, to at least `needed`, keeping its content. It is
      in the device's memory, unless the event has `on_host`.
    - `outputs`: for each of `arrays`, make output `index` in `shape`, and set `register` as for an input.
    - `host`: perform `step` by calling `function` with `attributes`. Each of `inputs` and `outputs` is
      contiguous, and has `dtype`, `shape` and `pointer`. The caller sets each output's `pointer`, and those of its
      `shape` registers that are in `binds`.

    A step has `kernel`, `symbol`, `reason`, `slow`, `host`, `nodes` (name and operator, the main one first) and
    `shape` for people, and the registers `flops` and `live_bytes`, which are set only while tracing.
    """

    abi: int
    target: Json  # `name`, `cpu` and `features`
    image: Image  # `cliffless_run` and the kernels
    pool: Image  # `cliffless_worker`, which outlives the program
    instructions: bytes  # int32 words, which only the program's own `cliffless_run` reads
    registers: bytes  # their first values
    inputs: list[Json]
    outputs: list[Json]
    events: list[Json]
    steps: list[Json]
    metadata: Json
    weights: memoryview | mmap.mmap  # at an address that is a multiple of 64
    # The first release ignores these two, and refuses a program only by the name of its target. So a program for
    # another device or system must have a target whose name that release does not know.
    device: str = "cpu"
    system: str = "linux"
    spare_bytes: int = 0  # the end of `weights`, of which a call at the nominal shapes reads little or nothing
    device_id: int = 0  # which of the machine's GPUs is to run it. It is not stored.
