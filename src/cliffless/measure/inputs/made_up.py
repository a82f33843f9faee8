"""Makes up the values of an input that no file gives: what its name calls for, or else seeded noise."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from cliffless.errors import InputError
from cliffless.measure.inputs.decoders import find_decoder
from cliffless.measure.inputs.specs import Array, InputSpec, Shape, has_word

_MOST_BYTES = 2**32
_SAMPLE_RATE = 16000
_POSITIONS = "position|positions|pos"
_LENGTHS = "len|lens|length|lengths|seqlens?"


class ValueMaker:
    """Makes the arrays of one call. `sizes` has every free axis by its label."""

    def __init__(self, specs: Sequence[InputSpec], sizes: Mapping[str, int], seed: int) -> None:
        self._specs = specs
        self._sizes = sizes
        self._rng = np.random.default_rng(seed)
        self._decoder = find_decoder(specs)
        self._past = sizes[self._decoder.past] if self._decoder else 0

    def make(self, spec: InputSpec, shape: Shape) -> Array:
        if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", spec.dtype):
            raise InputError(f"cannot make up values for the input {spec}; give it with --input {spec.name}=FILE")
        too_large = f"the shape {'x'.join(map(str, shape))} is too large to fill with noise for {spec.name}"
        if math.prod(shape) * np.dtype(spec.dtype).itemsize > _MOST_BYTES:
            raise InputError(f"{too_large}: the limit is {_MOST_BYTES >> 30} GiB. Give it with --input")
        try:
            meant = self._meant_values(spec, shape)
            if meant is None:
                return self._noise(spec, shape)
            if spec.table_rows:
                meant = np.minimum(meant, spec.table_rows - 1)
            return np.broadcast_to(meant, shape).astype(spec.dtype, order="C")
        except (MemoryError, ValueError) as error:  # NumPy also refuses an empty array whose other axes overflow
            raise InputError(f"{too_large}: {error}") from None

    def _meant_values(self, spec: InputSpec, shape: Shape) -> Array | int | None:
        """Return what the input's name calls for, to be broadcast to its shape."""
        if spec.is_called("padding mask"):  # PyTorch's marks what to leave out
            return 0
        if spec.is_called("masks?"):
            return 1
        if spec.dtype == "bool":
            return int(self._past > 0) if spec.is_called("use cache|use past") else None
        if spec.is_float or spec.dtype.endswith("int8"):
            return None
        if spec.name in self._sizes:  # it is named after an axis
            return self._sizes[spec.name]
        if spec.is_called(_POSITIONS):
            count = shape[-1] if shape and 0 not in shape else 1
            return self._past + np.arange(count) if shape else self._past
        if spec.is_called("token type|type ids|segments?"):
            return 0
        if spec.is_called("sr|sample rate|sampling rate"):
            return _SAMPLE_RATE
        return self._length(spec) if spec.is_called(_LENGTHS) else None

    def _length(self, spec: InputSpec) -> int | None:
        """Return the length that an input such as `input_lengths` stands for."""
        if self._decoder:
            new = self._decoder.new
            total = self._past + (new if isinstance(new, int) else self._sizes[new])
            if spec.is_called("seqlens k"):  # GroupQueryAttention takes the last token's position
                return total - 1
            return self._past if spec.is_called("past") else total
        namesakes = [other for other in self._specs if spec.name.startswith(other.name)]
        for other in *namesakes, *self._specs:
            inner = [axis for axis in other.free_axes if axis > 0 or has_word(other.label(axis), "seq|sequence|time")]
            inner = [axis for axis in inner if not has_word(other.label(axis), "batch")]
            if inner and other is not spec:
                return self._sizes[other.place(inner[-1])]
        return None

    def _noise(self, spec: InputSpec, shape: Shape) -> Array:
        """Floats lie in -1..1, bytes cover their range, and indexes their table. Other integers are 0 or 1."""
        dtype = np.dtype(spec.dtype)
        if dtype.kind == "f":
            noise = np.asarray(self._rng.random(shape, np.float32))
            noise *= 2
            noise -= 1
            return noise.astype(dtype, copy=False)
        if spec.table_rows and dtype.kind != "b":
            last_row = min(spec.table_rows - 1, np.iinfo(dtype).max)
            return np.asarray(self._rng.integers(0, last_row, shape, dtype, endpoint=True))
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.name.endswith("int8") else (0, 1)
        return np.asarray(self._rng.integers(low, high, shape, np.int16, endpoint=True), dtype)


def follows_sizes(spec: InputSpec) -> bool:
    """Tell whether an input's values must change with the sizes, as positions and lengths must."""
    return "int" in spec.dtype and spec.is_called(f"{_POSITIONS}|{_LENGTHS}")
