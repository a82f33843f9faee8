"""Decodes stored tensors, in the file or beside it, and checks them against their declared shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from cliffless.errors import CliffError, ModelError
from cliffless.formats.onnx import messages
from cliffless.formats.onnx.external import ExternalData
from cliffless.formats.onnx.kinds import STRING, Kind, element_kind, text
from cliffless.graph.formula import Array, DType
from cliffless.graph.recorder import MOST_AXES
from cliffless.graph.stored import Coding, StoredMatrix

MOST_SPARSE_BYTES = 2**30  # of all sparse tensors together, once they are dense
# Where a type's elements are listed, and as what. Any other is in int32_data.
_LISTS = {
    "float": ("float_data", "float32"),
    "double": ("double_data", "float64"),
    "int64": ("int64_data", "int64"),
    "uint32": ("uint64_data", "uint64"),
    "uint64": ("uint64_data", "uint64"),
}
# The types that are narrower in a file than the graph's values are, and that kernels can read as they are.
_CODINGS = {
    "float16": Coding("float", 16),
    "bfloat16": Coding("bfloat", 16),
    **{f"int{bits}": Coding("signed", bits) for bits in (2, 4)},
    **{f"uint{bits}": Coding("unsigned", bits) for bits in (2, 4)},
}
_LEAST_STORED_BYTES = 2**13  # a smaller tensor stays in L1 even when it is widened


def _stored_type(tensor: messages.TensorProto, kind: Kind) -> DType:
    if kind.is_native:
        return kind.storage
    import onnx  # slow, and only the narrow types need it

    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))


def _stored_bits(tensor: messages.TensorProto, kind: Kind) -> int:
    bits = next((n for n in (2, 4, 6) if kind.name.removeprefix("u").startswith((f"int{n}", f"float{n}e"))), None)
    return 8 * _stored_type(tensor, kind).itemsize if bits is None or kind.is_native else bits


def stored_length(tensor: messages.TensorProto) -> int:
    """The bytes that a tensor of numbers takes as raw data."""
    return (math.prod(tensor.dims) * _stored_bits(tensor, element_kind(tensor.data_type)) + 7) // 8


def _unpacked(tensor: messages.TensorProto) -> Array:
    import onnx

    return onnx.numpy_helper.to_array(onnx.TensorProto.FromString(tensor.SerializeToString()))


def _listed(tensor: messages.TensorProto, kind: Kind, packed_length: int | None) -> Array:
    """A tensor whose elements are a list of numbers. Those of under 8 bits may be packed into bytes."""
    field, wide = _LISTS.get(kind.name, ("int32_data", "int32"))
    numbers, shape = getattr(tensor, field), tuple(tensor.dims)
    if len(numbers) not in (math.prod(shape), packed_length):
        raise ValueError(f"expected {math.prod(shape)} values, but the file has {len(numbers)}")
    if not kind.is_native:
        return _unpacked(tensor)
    return np.fromiter(numbers, wide, len(numbers)).astype(kind.storage, copy=False).reshape(shape)


class TensorReader:
    def __init__(
        self, model_path: Path | None, stored: Iterable[messages.TensorProto] = (), folder: Path | None = None
    ):
        self.external = ExternalData(model_path, stored, folder)
        self._sparse_bytes = 0

    def read(self, tensor: messages.TensorProto | messages.SparseTensorProto) -> tuple[Array, Kind]:
        """The tensor in its kind's storage type, or as `str` objects."""
        name = tensor.name if isinstance(tensor, messages.TensorProto) else tensor.values.name
        try:
            if len(tensor.dims) > MOST_AXES or min(tensor.dims, default=0) < 0:
                raise ValueError(f"a shape must have at most {MOST_AXES} axes, and no negative size")
            return self._dense(tensor) if isinstance(tensor, messages.TensorProto) else self._sparse(tensor)
        except (ValueError, TypeError, IndexError, OverflowError, ModelError) as error:
            raise ModelError(f"tensor {text(name)!r} of shape {list(tensor.dims[:MOST_AXES])}: {error}") from error

    def read_stored(
        self, tensor: messages.TensorProto | messages.SparseTensorProto
    ) -> tuple[StoredMatrix, Kind] | None:
        """A large tensor of a narrow type as it is stored, with a column for each position of its last axis.

        None for any other, and for one with a fault, which `read` then reports.
        """
        if (
            not isinstance(tensor, messages.TensorProto)
            or not 0 < len(tensor.dims) <= MOST_AXES
            or min(tensor.dims) < 1
        ):
            return None
        with suppress(ValueError, CliffError):
            kind = element_kind(tensor.data_type)
            if (coding := _CODINGS.get(kind.name)) is None:
                return None
            rows, columns = math.prod(tensor.dims[:-1]), tensor.dims[-1]
            row_bytes, spare_bits = divmod(columns * coding.bits, 8)
            if spare_bits or rows * row_bytes < _LEAST_STORED_BYTES:
                return None
            raw = self._raw(tensor, rows * row_bytes)
            if raw is not None:
                return StoredMatrix(
                    coding, (rows, columns), np.frombuffer(raw, np.uint8).reshape(rows, row_bytes)
                ), kind
        return None

    def _raw(self, tensor: messages.TensorProto, length: int) -> bytes | Array | None:
        """Its bytes, unless its elements are a list of numbers."""
        if tensor.data_location == messages.TensorProto.EXTERNAL:
            return self.external.read(tensor, length)
        return tensor.raw_data if tensor.HasField("raw_data") else None

    def _dense(self, tensor: messages.TensorProto) -> tuple[Array, Kind]:
        kind, shape = element_kind(tensor.data_type), tuple(tensor.dims)
        if kind == STRING:
            return np.array([text(item) for item in tensor.string_data], object).reshape(shape), kind
        stored = _stored_type(tensor, kind)
        bits = _stored_bits(tensor, kind)
        length = stored_length(tensor)
        raw = self._raw(tensor, length)
        if raw is None:
            array = _listed(tensor, kind, None if bits >= 8 else length)
        elif len(raw) != length:
            raise ValueError(f"expected {length} bytes of {kind.name}, but the file has {len(raw)}")
        elif bits < 8:
            array = _unpacked(messages.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(raw)))
        else:
            array = np.frombuffer(raw, stored).reshape(shape)
        if kind.name == "bool":  # generated code takes a bool to be 0 or 1
            return np.asarray(array.view(np.uint8) != 0), kind
        with np.errstate(invalid="ignore"):
            return array.astype(kind.storage, copy=False), kind

    def _sparse(self, tensor: messages.SparseTensorProto) -> tuple[Array, Kind]:
        (values, kind), (indices, _) = self.read(tensor.values), self.read(tensor.indices)
        self._sparse_bytes += math.prod(tensor.dims) * values.itemsize
        if self._sparse_bytes > MOST_SPARSE_BYTES:
            raise ValueError(f"made dense, the sparse tensors are past the limit of {MOST_SPARSE_BYTES} bytes")
        dense = (
            np.full(tuple(tensor.dims), "", object) if kind == STRING else np.zeros(tuple(tensor.dims), values.dtype)
        )
        dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = (
            values
        )
        return dense, kind
