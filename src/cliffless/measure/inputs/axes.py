"""Gives every free axis of a model's inputs a size, such that their lengths agree.

Sizes are kept by label: an axis's name, or INPUT:INDEX. Those that were given settle the others through sums such
as `past + new`, and what is still open takes a usual size.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from cliffless.errors import InputError
from cliffless.measure.inputs.decoders import find_decoder, is_cache
from cliffless.measure.inputs.specs import InputSpec, Shape, has_word

_IMAGE_SIDE = 224
_IMAGE_CHANNELS = 3
_SEQUENCE_LENGTH = 64
_WAVEFORM_LENGTH = 16000
_LENGTH_WORDS = "seq|sequence|len|length|tokens?|time|frames|past"
_TERM = re.compile(r"(-?)(?:([0-9]{1,9})|(?:([0-9]{1,9})\*)?([A-Za-z_]\w*))")
_NAMED_BY_A_CONVERTER = re.compile(r"unk__\d+|.*DynamicDimension.*")


@dataclass(frozen=True)
class AxisSum:
    """An axis that is as long as a constant plus multiples of other axes."""

    label: str
    factors: dict[str, int]
    constant: int = 0

    def solve(self, sizes: dict[str, int]) -> bool:
        """Add the one size that is missing, if exactly one is."""
        factors = self.factors | {self.label: -1}
        missing = [label for label in factors if label not in sizes]
        if len(missing) != 1:
            return False
        [label] = missing
        rest = self.constant + sum(factor * sizes[other] for other, factor in factors.items() if other != label)
        size, remainder = divmod(-rest, factors[label])
        if size < 0 or remainder:
            known = ", ".join(f"{other}={sizes[other]}" for other in factors if other != label)
            raise InputError(f"no size of the axis {label} agrees with {known}; choose others with --axis")
        sizes[label] = size
        return True


class InputAxes:
    """The free axes of all inputs of a model."""

    def __init__(self, specs: Sequence[InputSpec]) -> None:
        self._specs = specs
        self._free = [(spec, axis) for spec in specs for axis in spec.free_axes]
        self.decoder = find_decoder(specs)
        labels = dict.fromkeys(spec.label(axis) for spec, axis in self._free)
        names = {spec.axis_name(axis) for spec, axis in self._free}
        self._sums = {each.label: each for each in map(_declared_sum, labels) if each and each.label in names}
        self._sums |= {each.label: each for each in self._decoder_sum()}
        terms = [label for each in self._sums.values() for label in each.factors]
        self.labels = list(dict.fromkeys([*labels, *terms]))
        self.places = [spec.place(axis) for spec, axis in self._free]

    def is_sum(self, label: str) -> bool:
        return label in self._sums

    def settle(
        self, chosen: Mapping[str, int], given: Mapping[str, Shape], usual: Mapping[str, Shape]
    ) -> dict[str, int]:
        """Return the size of every label and place.

        `chosen` has sizes by label or place. `given` has whole shapes by input, and `usual` those to fall back on.
        """
        sizes = dict(chosen)
        for spec, axis in self._free:
            if spec.name in given:
                _check_agreement(spec, axis, given[spec.name], chosen)
                sizes[spec.place(axis)] = given[spec.name][axis]
            if spec.place(axis) in sizes:
                sizes.setdefault(spec.label(axis), sizes[spec.place(axis)])
        for label, size in self._defaults(sizes, usual):
            self._solve_sums(sizes)
            sizes.setdefault(label, size)
        self._solve_sums(sizes)
        return {spec.place(axis): sizes[spec.label(axis)] for spec, axis in self._free} | sizes

    def _solve_sums(self, sizes: dict[str, int]) -> None:
        while any(each.solve(sizes) for each in self._sums.values()):
            pass

    def _decoder_sum(self) -> list[AxisSum]:
        """The mask covers past and new tokens, be its axis called `total` or, as in many exports, `past + 1`."""
        decoder = self.decoder
        if not decoder or decoder.total in (None, decoder.new, decoder.past):
            return []
        assert decoder.total
        if isinstance(decoder.new, int):
            return [AxisSum(decoder.total, {decoder.past: 1}, decoder.new)]
        return [AxisSum(decoder.total, {decoder.past: 1, decoder.new: 1})]

    def _defaults(self, sizes: Mapping[str, int], usual: Mapping[str, Shape]) -> Iterator[tuple[str, int]]:
        """Yield a size for every label, in the order in which they should be tried."""
        if self.decoder and self.decoder.total == self.decoder.new:  # the mask leaves no room for a past
            yield self.decoder.past, 0
        elif self.decoder and isinstance(self.decoder.new, str):
            yield self.decoder.new, 1
        for spec, axis in self._free:
            if not self.is_sum(spec.label(axis)):
                fallback = usual[spec.name][axis] if spec.name in usual else _usual_size(spec, axis)
                yield spec.label(axis), next(self._sizes_at_same_place(spec, axis, sizes), fallback)
        for each in self._sums.values():
            for label in each.factors:
                yield label, _SEQUENCE_LENGTH

    def _sizes_at_same_place(self, spec: InputSpec, axis: int, sizes: Mapping[str, int]) -> Iterator[int]:
        """An axis without a real name follows the same axis of another input of its rank, as a mask its tokens."""
        name = spec.axis_name(axis)
        if name and not _NAMED_BY_A_CONVERTER.fullmatch(name):
            return
        for other, other_axis in self._free:
            same_rank = len(other.shape or ()) == len(spec.shape or ())
            if other_axis == axis and (same_rank or axis == 0) and other.label(axis) in sizes:
                yield sizes[other.label(axis)]


def shape_of(spec: InputSpec, sizes: Mapping[str, int]) -> Shape:
    """Return an input's shape, from the sizes that `settle` gave."""
    if spec.shape is None:
        raise InputError(f"the input {spec.name} declares no shape; give one with --shape {spec.name}=1,3,224,224")
    free = spec.free_axes
    return tuple(sizes[spec.place(axis)] if axis in free else int(size or 0) for axis, size in enumerate(spec.shape))


def _check_agreement(spec: InputSpec, axis: int, shape: Shape, chosen: Mapping[str, int]) -> None:
    for label in spec.label(axis), spec.place(axis):
        if chosen.get(label, shape[axis]) != shape[axis]:
            problem = f"--axis {label}={chosen[label]} contradicts the shape {list(shape)} that is given for {spec}"
            raise InputError(f"{problem}; drop one of the two")


def _declared_sum(label: str) -> AxisSum | None:
    """Read a label such as `past + new` or `2*frames - 1`. A hyphen without spaces is part of a name."""
    terms = label.replace(" - ", "+-").replace(" ", "").split("+")
    if len(terms) == 1 and "*" not in label:
        return None
    factors: dict[str, int] = {}
    constant = 0
    for term in terms:
        match = _TERM.fullmatch(term)
        if not match:
            return None
        minus, number, factor, name = match.groups()
        sign = -1 if minus else 1
        if name:
            factors[name] = factors.get(name, 0) + sign * int(factor or 1)
        else:
            constant += sign * int(number)
    return AxisSum(label, {name: factor for name, factor in factors.items() if factor}, constant)


def _usual_size(spec: InputSpec, axis: int) -> int:
    name = spec.axis_name(axis) or ""
    rank = len(spec.shape or ())
    is_length = has_word(name, _LENGTH_WORDS)
    if "batch" in name.lower() or (axis == 0 and not is_length):
        return 1
    if not name and spec.is_called("state|h|c"):  # a recurrent state has its batch after its layers
        return 1
    is_waveform = spec.is_called("audio|wav|waveform|speech|pcm|input values") or has_word(name, "samples")
    if is_waveform and spec.is_float and rank <= 2:
        return _WAVEFORM_LENGTH
    if rank != 4 or is_length or is_cache(spec):
        return _SEQUENCE_LENGTH
    is_channels = has_word(name, "channels?") or (not name and spec.free_axes[-3:] == [1, 2, 3] and axis == 1)
    return _IMAGE_CHANNELS if is_channels else _IMAGE_SIDE
