"""What a session needs only for a GPU: values in its memory, and a runner that takes them where they lie."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cliffless.errors import InputError
from cliffless.runtime.cuda import dlpack
from cliffless.runtime.cuda.arrays import GpuArray, NewArray
from cliffless.runtime.cuda.executor import GpuExecutor
from cliffless.runtime.cuda.gpu import Gpu, open_gpu
from cliffless.runtime.program import Array, Json
from cliffless.session.destinations import Bound, refuse_overlaps
from cliffless.session.runners import Runner
from cliffless.session.values import OrtValue


def _gpu(device_id: int) -> Gpu:
    if operator.index(device_id) < 0:
        raise InputError(f"device_id must be a GPU's number, from 0; got {device_id}")
    return open_gpu(operator.index(device_id))


def _uploaded(array: Array, gpu: Gpu) -> GpuArray:
    copy = GpuArray.empty(gpu, array.shape, array.dtype)
    copy[...] = array
    return copy


class GpuValue(OrtValue):
    """An `OrtValue` on a GPU. `numpy` gives a copy."""

    _value: GpuArray

    @classmethod
    def holding(cls, array: Array, device_id: int) -> GpuValue:
        return cls(_uploaded(array, _gpu(device_id)))

    @classmethod
    def borrowing(cls, address: int, dtype: np.dtype[Any], shape: Sequence[int], device_id: int) -> GpuValue:
        return cls(GpuArray.borrowed(_gpu(device_id), address, shape, dtype))

    @classmethod
    def sharing(cls, tensor: Any) -> GpuValue:
        return cls(dlpack.adopt(tensor))

    @staticmethod
    def new_on(device_id: int) -> NewArray:
        return NewArray(_gpu(device_id))

    @classmethod
    def of_output(cls, name: str, result: Any, wanted: NewArray) -> GpuValue:
        """A result that a session on another device made is copied."""
        if not isinstance(result, GpuArray | np.ndarray):
            raise InputError(f"output {name!r} is not a tensor, so bind it to the CPU")
        return cls(result if isinstance(result, GpuArray) else _uploaded(result, wanted.gpu))

    def numpy(self) -> Array:
        return self._value.to_host()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InputError("a value on a GPU cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **keywords: Any) -> Any:
        """A consumer's stream need not wait, since a call returns once its outputs are whole."""
        if keywords.get("copy") or keywords.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError("a value on a GPU is shared only where it lies; call numpy() for a copy")
        return dlpack.export(self._value, keywords.get("max_version"))

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._value.gpu.device_id

    def data_ptr(self) -> int:
        return self._value.address

    def device_name(self) -> str:
        return "cuda"

    def is_tensor(self) -> bool:
        return True


class GpuRunner(Runner):
    """What lies on another GPU, or needs converting, goes through the host."""

    _executor_type = GpuExecutor
    executor: GpuExecutor

    def _suits(self, array: Any, port: Json) -> bool:
        if not isinstance(array, GpuArray | NewArray) or array.gpu.device_id != self.executor.gpu.device_id:
            return False
        return "codec" not in port["details"] and (isinstance(array, NewArray) or array.dtype == port["dtype"])

    def _as_input(self, port: Json, value: Any, objects: list[Any]) -> Any:
        if isinstance(value, GpuValue) and self._suits(value._value, port):
            return value._value
        return super()._as_input(port, value, objects)

    def _written_directly(self, bound: Bound, inputs: list[Any]) -> Bound:
        on_gpu: dict[int, Any] = {i: buffer for i, buffer in bound.items() if self._suits(buffer, self.outputs[i])}
        arrays = {index: array for index, array in on_gpu.items() if isinstance(array, GpuArray) and array.nbytes}
        refuse_overlaps({i: (array.address, array.address + array.nbytes) for i, array in arrays.items()}, self.outputs)
        # The host's inputs have all been copied by the time that an output is.
        return {**super()._written_directly(bound, []), **on_gpu}
