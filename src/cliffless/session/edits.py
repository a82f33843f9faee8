"""What a session's options change in its model: the sizes of free axes, and weights."""

from __future__ import annotations

import hashlib
from typing import NamedTuple

import numpy as np

from cliffless.errors import InputError
from cliffless.runtime.program import Array
from cliffless.session.values import OrtValue


class Edits(NamedTuple):
    """The fields are those of `formats.request.ModelEdits`. Arrays are the caller's own, and are not copied."""

    named_sizes: dict[str, int]
    denoted_sizes: dict[str, int]
    initializers: dict[str, tuple[int, Array]]
    required: set[str]
    files: dict[str, Array]

    @classmethod
    def none(cls) -> Edits:
        return cls({}, {}, {}, set(), {})

    def copy(self) -> Edits:
        return Edits(**{name: field.copy() for name, field in self._asdict().items()})

    @property
    def has_weights(self) -> bool:
        return bool(self.initializers or self.files)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        if not isinstance(value, OrtValue) or not value.is_tensor() or value.data_type() == "tensor(string)":
            raise InputError(f"initializer {name!r} must be an OrtValue of numbers, as ortvalue_from_numpy makes")
        if name in self.initializers:
            raise InputError(f"these SessionOptions already have an initializer {name!r}")
        self.initializers[name] = value.element_type(), value.numpy()

    def digest(self) -> str:
        """Of the arrays as they are now. It is empty if there are no edits."""
        if not any(self):
            return ""
        kinds = {name: (element, array.shape) for name, (element, array) in self.initializers.items()}
        lengths = {name: content.size for name, content in self.files.items()}
        outline = self.named_sizes, self.denoted_sizes, kinds, sorted(self.required), lengths
        digest = hashlib.sha256(ascii(outline).encode())
        for array in *(array for _, array in self.initializers.values()), *self.files.values():
            digest.update(array.ravel().view(np.uint8).data)
        return digest.hexdigest()
