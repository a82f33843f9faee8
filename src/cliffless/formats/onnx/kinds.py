"""ONNX's types, and how the graph stores those that it lacks.

Narrow floats are stored as float32, and integers of under 8 bits as 8-bit ones. A string, a sequence, an
optional or a map is an int64 handle to a Python object that only host steps look at.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cliffless.errors import ModelError, UnsupportedError
from cliffless.formats.onnx import messages
from cliffless.graph.formula import INT64, DType
from cliffless.graph.model import Value

_NAMES = {code: name.lower() for name, code in messages.TensorProto.DataType.items()}
CODES = {name: code for code, name in _NAMES.items()}
_NATIVE = {"float": "float32", "double": "float64", "bool": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_CONTAINERS = ("seq", "optional", "map")


@dataclass(frozen=True)
class Kind:
    name: str  # an element type such as "float16", or one of `_CONTAINERS`
    element: Kind | None = None  # what a container holds
    key: str = ""  # a map's key type
    shape: tuple[int | None, ...] | None = None  # of tensors in a container, as far as it is known
    items: tuple[Value, ...] | None = None  # a sequence's members, where they are known
    is_unfilled: bool = False  # a sequence that nothing was put into yet, so that its members may have any shape

    def __str__(self) -> str:
        """As ONNX Runtime spells it."""
        if self.element is None:
            return f"tensor({self.name})"
        return f"{self.name}({self.key + ',' if self.key else ''}{self.element})"

    @property
    def is_native(self) -> bool:
        return self.name in _NATIVE

    @property
    def storage(self) -> DType:
        if self.name in _NATIVE:
            return np.dtype(_NATIVE[self.name])
        if self.name in (*_CONTAINERS, "string"):
            return INT64
        return np.dtype(np.float32 if "float" in self.name else np.uint8 if self.name[0] == "u" else np.int8)

    def merged(self, other: Kind) -> Kind:
        """What is known of a value that is of either kind."""
        if self.element is not None and other.element is not None:
            if self.name != other.name:  # an optional sequence shares the handle of the sequence
                optional, plain = (self, other) if self.name == "optional" else (other, self)
                return optional.merged(Kind("optional", plain)) if optional.name == "optional" else self
            if self.is_unfilled or other.is_unfilled:
                return replace(other if self.is_unfilled else self, items=None)
            return replace(self, element=self.element.merged(other.element), items=None)
        if self.shape is None or other.shape is None or len(self.shape) != len(other.shape):
            return replace(self, shape=None)
        return replace(self, shape=tuple(a if a == b else None for a, b in zip(self.shape, other.shape)))


STRING = Kind("string")
_BY_DTYPE = {np.dtype(dtype): Kind(name) for name, dtype in _NATIVE.items()}


def native_kind(dtype: DType) -> Kind:
    return _BY_DTYPE[dtype]


def element_kind(code: int) -> Kind:
    """The kind of tensor with this `TensorProto.DataType`."""
    if not code or code not in _NAMES:
        raise ModelError(f"{code} is not an ONNX element type")
    if _NAMES[code].startswith("complex"):
        raise UnsupportedError(f"{_NAMES[code]} tensors are not supported: use a last axis of two floats")
    return Kind(_NAMES[code])


def declared_kind(declared: messages.TypeProto) -> Kind:
    """Declared sizes are only hints, so a tensor's kind keeps just its rank."""
    match declared.WhichOneof("value"):
        case "tensor_type":
            shape = declared_shape(declared)
            rank = None if shape is None else (None,) * len(shape)
            return replace(element_kind(declared.tensor_type.elem_type), shape=rank)
        case "sequence_type":
            return Kind("seq", declared_kind(declared.sequence_type.elem_type))
        case "optional_type":
            return Kind("optional", declared_kind(declared.optional_type.elem_type))
        case "map_type":
            key = element_kind(declared.map_type.key_type).name
            return Kind("map", declared_kind(declared.map_type.value_type), key)
        case None:
            raise ModelError("its type is not declared")
        case other:
            raise UnsupportedError(f"a value of {other} is not supported")


def declared_shape(declared: messages.TypeProto) -> tuple[int | str | None, ...] | None:
    """Each axis's fixed size, else its name, else None. Exporters write 0 or -1 for an axis of any size."""
    if not declared.tensor_type.HasField("shape"):
        return None
    dims = declared.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.dim_value > 0 else text(dim.dim_param) or None for dim in dims)


def text(field: str | bytes) -> str:
    """A string field, which protobuf gives as bytes where it is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")
