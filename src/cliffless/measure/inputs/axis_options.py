"""Reads the values of `--axis`."""

import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cliffless.errors import InputError
from cliffless.measure.inputs.folding import folded_list

_USUAL_STEPS = 32
_MOST_SIZES = 512
_SIZE = r"\s*([0-9]{1,15})\s*"
_RANGE = re.compile(rf"{_SIZE}\.{{2,3}}{_SIZE}(?::{_SIZE})?")


@dataclass(frozen=True)
class AxisOption:
    name: str
    sizes: list[int]
    is_range: bool = False


def parse_axis(text: str) -> AxisOption:
    """Read NAME=SIZE, NAME=SIZE,SIZE,... or NAME=LOW..HIGH[:STEP]."""
    name, _, sizes = (part.strip() for part in text.rpartition("="))
    if name and (ends := _RANGE.fullmatch(sizes)):
        low, high = int(ends[1]), int(ends[2])
        step = int(ends[3]) if ends[3] else None
        return AxisOption(name, _sizes_in_range(text, low, high, step), is_range=True)
    parts = sizes.split(",")
    if not name or not all(re.fullmatch(_SIZE, part) for part in parts):
        raise InputError(f"cannot read --axis {text!r}: expected NAME=SIZE, as in batch=4, or NAME=LOW..HIGH[:STEP]")
    if any(re.fullmatch("0[0-9]+", part.strip()) for part in parts[1:]):
        raise InputError(f"--axis {text}: a comma parts sizes that are fed in turn; write a size without one")
    return AxisOption(name, list(map(int, parts)))


def sizes_by_axis(texts: Sequence[str], known: Collection[str], offered: Sequence[str]) -> dict[str, list[int]]:
    """Return each axis's sizes in turn. It must be one of `known`, of which an error lists the `offered`."""
    sizes: dict[str, list[int]] = {}
    for text in texts:
        option = parse_axis(text)
        if option.name not in known:
            raise InputError(f"--axis {text}: the model has no free axis {option.name!r}. {_advice(option, offered)}")
        sizes.setdefault(option.name, []).extend(option.sizes)
    return sizes


def _advice(option: AxisOption, offered: Sequence[str]) -> str:
    if not offered:
        return "Its inputs are fixed, or declare no shape; see --shape"
    containing = [name for name in offered if option.name.lower() in name.lower()]
    near = containing or difflib.get_close_matches(option.name, offered, 1)
    guess = f". Did you mean {min(near, key=len)}?" if near else ""
    return f"It has {folded_list([(name, '') for name in offered])}{guess}"


def _sizes_in_range(text: str, low: int, high: int, step: int | None) -> list[int]:
    if low >= high or step == 0:
        raise InputError(f"--axis {text}: a range goes from a smaller size to a larger, in steps of 1 or more")
    if step is None:
        return _round_sizes(low, high)
    if (high - low) // step >= _MOST_SIZES:
        raise InputError(f"--axis {text} is over the limit of {_MOST_SIZES} sizes; take a longer step")
    return list(range(low, high + 1, step))


def _round_sizes(low: int, high: int) -> list[int]:
    """The step is a power of two, which strided networks accept. Sizes below the first step double."""
    step = 1
    while (high - low) > step * _USUAL_STEPS:
        step *= 2
    doubling = [2**power for power in range(step.bit_length())]
    multiples = range(low // step * step, high, step)
    return sorted({low, high, *(size for size in (*doubling, *multiples) if low < size < high)})
