"""onnxruntime's small value types: `NodeArg`, `ModelMetadata` and `OrtValue`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cliffless.errors import InputError, UnsupportedError
from cliffless.runtime.program import Array, Json
from cliffless.session import refusals
from cliffless.session.refusals import Refused

if TYPE_CHECKING:
    from cliffless.session.gpu import GpuValue

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
# The types that ml_dtypes adds to NumPy, by TensorProto's numbers.
_NARROW_TYPES = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    24: "float8_e8m0fnu",
}
# ONNX packs several elements of these into a byte, and ml_dtypes gives each a byte of its own.
_PACKED_TYPES = {21: "uint4", 22: "int4", 23: "float4_e2m1fn", 25: "uint2", 26: "int2"}
_NARROW_TYPES |= _PACKED_TYPES
_SHORTER_IN_ONNX = {"float8_e8m0fnu": "float8e8m0", "float4_e2m1fn": "float4e2m1"}
_NUMPY_NAMES |= {_SHORTER_IN_ONNX.get(name, name.replace("_", "")): name for name in _NARROW_TYPES.values()}
_ONNX_NAMES = {numpy: onnx for onnx, numpy in _NUMPY_NAMES.items()}
# TensorProto's numbers, which onnxruntime takes wherever it takes a NumPy type.
_ONNX_NUMBERS = dict(
    enumerate("float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64".split(), 1)  # noqa: SIM905
)
_ONNX_NUMBERS |= _NARROW_TYPES


def numpy_type(element: Any) -> np.dtype[Any]:
    """From a port's type such as "tensor(float)", a TensorProto number, or anything that NumPy takes."""
    if isinstance(element, str) and element.startswith("tensor("):
        element = _NUMPY_NAMES.get(element[7:-1], element[7:-1])
    elif isinstance(element, int) and element in _ONNX_NUMBERS:
        element = _ONNX_NUMBERS[element]
    if isinstance(element, str) and element in _NARROW_TYPES.values():
        import ml_dtypes  # slow, and only these types need it

        element = getattr(ml_dtypes, element)
    try:
        dtype: np.dtype[Any] = np.dtype(element)
    except TypeError as error:
        raise UnsupportedError(f"NumPy has no type for {element!r}") from error
    return dtype


def is_gpu(device_type: str) -> bool:
    if device_type not in ("cpu", "cuda", "gpu"):
        raise UnsupportedError(f"the device must be 'cpu' or 'cuda', got {device_type!r}")
    return device_type != "cpu"


def gpu_values() -> type[GpuValue]:
    """Imported on first use, so that programs on the CPU never load it."""
    from cliffless.session.gpu import GpuValue

    return GpuValue


class NodeArg:
    """An input or output: its `name`, its `type` such as "tensor(float)", and its `shape` as declared."""

    def __init__(self, port: Json):
        self.name: str = port["name"]
        self.type: str = port["type"]
        self.shape: list[int | str | None] = list(port["shape"] or ())
        self._declares_rank = port["shape"] is not None  # `shape` cannot say, as onnxruntime's is empty either way

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


class ModelMetadata:
    """What the model's file says about itself."""

    def __init__(self, metadata: Json):
        self.producer_name: str = metadata.get("producer_name", "")
        self.graph_name: str = metadata.get("graph_name", "")
        self.graph_description: str = metadata.get("graph_description", "")
        self.domain: str = metadata.get("domain", "")
        self.description: str = metadata.get("description", "")
        self.version: int = metadata.get("version", 0)
        self.custom_metadata_map: dict[str, str] = dict(metadata.get("custom_metadata_map", {}))


class _Capsule:
    """NumPy takes a DLPack capsule only from an object that hands it over. It refuses one on another device."""

    def __init__(self, capsule: Any):
        self._capsule = capsule

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0


class OrtValue:
    """A NumPy array under onnxruntime's name for it. It shares the array's memory, unless it is made on a GPU."""

    def __init__(self, value: Any):
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        if not isinstance(numpy_obj, np.ndarray):
            raise InputError(f"expected a NumPy array, got {type(numpy_obj).__name__}")
        array = np.asarray(numpy_obj, order="C")
        return gpu_values().holding(array, device_id) if is_gpu(device_type) else cls(array)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """Takes the array's bits for elements of another type of the same size, such as bfloat16."""
        array = cls.ortvalue_from_numpy(data).numpy()
        dtype = numpy_type(onnx_element_type)
        if dtype.name in _PACKED_TYPES.values():
            raise UnsupportedError(
                f"packed {dtype.name} cannot be shared. Give ortvalue_from_numpy an array of ml_dtypes.{dtype.name}"
            )
        if dtype.itemsize != array.itemsize or dtype.hasobject or array.dtype.hasobject:
            raise InputError(f"the bits of {array.dtype} cannot be taken for {dtype}: both must be numbers of one size")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, numpy_type(element_type)), device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """Shares the memory of a contiguous tensor of NumPy, PyTorch or CuPy, on the CPU or a GPU.

        A capsule from `to_dlpack` serves too, on the CPU.
        """
        if type(data).__name__ == "PyCapsule":
            data = _Capsule(data)
        if not hasattr(data, "__dlpack_device__"):
            raise InputError(f"expected a tensor that has __dlpack__, got {type(data).__name__}")
        if data.__dlpack_device__()[0] == _DLPACK_CUDA:
            return gpu_values().sharing(data)
        try:
            array = np.from_dlpack(data)
        except (BufferError, RuntimeError, ValueError) as error:
            raise InputError(f"NumPy cannot share this tensor: {error}") from error
        if not array.flags.c_contiguous:
            raise InputError("a tensor must be contiguous to be shared; make a contiguous copy")
        return OrtValue(array)

    def numpy(self) -> Any:
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._value, dtype) if copy else np.asarray(self._value, dtype)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._value.__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self._value.__dlpack_device__()

    def shape(self) -> list[int]:
        return list(self._value.shape)

    def data_type(self) -> str:
        name = self._value.dtype.name
        return f"tensor({'string' if self._value.dtype.kind in 'SU' else _ONNX_NAMES.get(name, name)})"

    def element_type(self) -> int:
        name = numpy_type(self.data_type()).name
        return next(number for number, known in _ONNX_NUMBERS.items() if known == name)

    def data_ptr(self) -> int:
        return int(self._value.ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return int(self._value.nbytes)

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    as_sparse_tensor = Refused(refusals.SPARSE_TENSORS)
    ort_value_from_sparse_tensor = Refused(refusals.SPARSE_TENSORS)

    def update_inplace(self, data: Any) -> None:
        array = np.asarray(data)
        if (array.dtype, array.size) != (self._value.dtype, self._value.size):
            raise InputError(
                f"expected {self._value.dtype} of shape {self.shape()}, got {array.dtype} of shape {list(array.shape)}"
            )
        self._value[...] = array.reshape(self._value.shape)
