"""Lays out the weights of several programs for one file, so that a tensor which they pack alike is stored once."""

from __future__ import annotations

import hashlib
import statistics
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field

from cliffless.compiler.compilation import Compilation
from cliffless.runtime.bundle import Share
from cliffless.runtime.program import Program


@dataclass
class _Tensor:
    content: memoryview
    readers: dict[int, bool] = field(default_factory=dict)  # by the number of each program: whether it is spare there
    block: int = 0
    offset: int = 0  # from the start of the first block


def share_weights(compilations: Iterable[Compilation]) -> tuple[list[Share], list[list[memoryview]]]:
    """What `bundle.encode` takes. It keeps only the program of each compilation."""
    tensors: dict[bytes, _Tensor] = {}
    programs: list[tuple[Program, dict[int, _Tensor]]] = []  # each with the tensor that each register points to
    for number, compilation in enumerate(compilations):
        weights = memoryview(compilation.program.weights)
        by_register = {}
        for place in compilation.unfinished.weights.places:
            content = weights[place.offset : place.offset + place.size]
            tensor = tensors.setdefault(hashlib.sha256(content).digest(), _Tensor(content))
            tensor.readers[number] = place.is_spare and tensor.readers.get(number, True)
            by_register[place.register] = tensor
        programs.append((compilation.program, by_register))
    blocks = _arrange(tensors.values())
    shares = [_share(number, *program) for number, program in enumerate(programs)]
    return shares, [[tensor.content for tensor in block] for block in blocks]


def _arrange(tensors: Iterable[_Tensor]) -> list[list[_Tensor]]:
    """Places the tensors. Those with the same readers form a block, so that each program reads a few long extents."""
    by_readers: dict[tuple[tuple[int, bool], ...], list[_Tensor]] = {}
    for tensor in tensors:
        by_readers.setdefault(tuple(tensor.readers.items()), []).append(tensor)
    # A block that two programs share then lies between their own blocks.
    blocks = sorted(by_readers.values(), key=lambda block: statistics.mean(block[0].readers))
    offset = 0
    for number, block in enumerate(blocks):
        for tensor in block:
            tensor.block = number
            tensor.offset = offset
            offset += len(tensor.content)
    return blocks


def _share(number: int, program: Program, by_register: dict[int, _Tensor]) -> Share:
    first_offset = min((tensor.offset for tensor in by_register.values()), default=0)
    registers = array("q", program.registers)
    for register, tensor in by_register.items():
        registers[register] = tensor.offset - first_offset
    blocks = {tensor.block: tensor.readers[number] for tensor in by_register.values()}
    moved = program._replace(registers=registers.tobytes(), spare_bytes=0)  # the blocks now say what is spare
    return Share(moved, dict(sorted(blocks.items())))
