"""onnxruntime's `IOBinding`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cliffless.errors import InputError
from cliffless.runtime.native import borrow
from cliffless.runtime.program import Array
from cliffless.session import refusals
from cliffless.session.refusals import Refused
from cliffless.session.values import OrtValue, gpu_values, is_gpu, numpy_type


def _borrow(name: str, gpu: int | None, element_type: Any, shape: Sequence[int] | None, address: int) -> OrtValue:
    if element_type is None or shape is None or any(size < 0 for size in shape):
        raise InputError(f"binding {name!r} to a buffer needs its element type and its shape")
    if all(shape) and not address:
        raise InputError(f"the buffer bound to {name!r} is a null pointer")
    if gpu is not None:
        return gpu_values().borrowing(address, numpy_type(element_type), shape, gpu)
    return OrtValue(borrow(address, numpy_type(element_type), shape))


def _writable(name: str, value: OrtValue) -> Any:
    if value.device_name() != "cpu":
        return value._value
    buffer = value.numpy()
    if not isinstance(buffer, np.ndarray) or not buffer.flags.writeable:
        raise InputError(f"output {name!r} must be bound to an array that can be written")
    return buffer


def _check_fit(name: str, result: Any, buffer: Array) -> None:
    if not isinstance(result, np.ndarray):
        raise InputError(f"output {name!r} is not a tensor, so bind it without a buffer")
    if (buffer.dtype, buffer.shape) != (result.dtype, result.shape):
        raise InputError(
            f"output {name!r} is {result.dtype} of shape {list(result.shape)}, but is bound to"
            f" {buffer.dtype} of shape {list(buffer.shape)}"
        )


class IOBinding:
    """Inputs and outputs for `InferenceSession.run_with_iobinding`. Bound inputs are read at each call."""

    def __init__(self, session: Any):
        self._input_names = [port.name for port in (*session.get_inputs(), *session.get_overridable_initializers())]
        self._output_names = [port.name for port in session.get_outputs()]
        self._inputs: dict[str, Any] = {}
        self._destinations: dict[str, OrtValue | None] = {}
        self._new_on_gpu: dict[str, Any] = {}  # the outputs without a buffer that stay on a GPU
        self._results: list[OrtValue] = []

    @staticmethod
    def _known(name: str, names: list[str], side: str) -> str:
        if name not in names:
            raise InputError(f"the model has no {side} {name!r}. Its {side}s are {', '.join(map(repr, names))}")
        return name

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[self._known(name, self._input_names, "input")] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy() if ortvalue.device_name() == "cpu" else ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """The caller keeps the buffer alive."""
        gpu = device_id if is_gpu(device_type) else None
        self.bind_ortvalue_input(name, _borrow(name, gpu, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, each call makes a new array."""
        gpu = device_id if is_gpu(device_type) else None
        if buffer_ptr is not None:
            self.bind_ortvalue_output(name, _borrow(name, gpu, element_type, shape, buffer_ptr))
            return
        self._new_on_gpu.pop(self._known(name, self._output_names, "output"), None)
        if gpu is not None:
            self._new_on_gpu[name] = gpu_values().new_on(gpu)
        self._destinations[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._destinations[self._known(name, self._output_names, "output")] = ortvalue
        self._new_on_gpu.pop(name, None)

    def get_outputs(self) -> list[OrtValue]:
        """The last call's results, in the order in which they were bound."""
        return list(self._results)

    get_outputs_as_ortvaluevector = Refused(refusals.NATIVE_OBJECTS)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [result.numpy().copy() if result.has_value() else None for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._new_on_gpu.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Waits for all work on the GPUs that hold bound values, on whichever stream."""
        for value in (*self._inputs.values(), *self._destinations.values()):
            if isinstance(value, OrtValue) and value.device_name() != "cpu":
                value._value.gpu.synchronize()

    def synchronize_outputs(self) -> None:
        """Has no effect, since a call returns once its outputs are whole."""

    def _run(self, run: Callable[[list[str], dict[str, Any], dict[str, Array]], list[Any]]) -> None:
        """What the program could not write into its buffer is copied there, once all inputs have been read."""
        if not self._destinations:
            raise InputError("no output is bound; call bind_output first")
        buffers = {name: _writable(name, value) for name, value in self._destinations.items() if value is not None}
        results = dict(zip(self._destinations, run(list(self._destinations), self._inputs, buffers | self._new_on_gpu)))
        elsewhere = [name for name, buffer in buffers.items() if results[name] is not buffer]
        for name in elsewhere:
            _check_fit(name, results[name], buffers[name])
        for name in elsewhere:
            buffers[name][...] = results[name]
        made = {name: gpu_values().of_output(name, results[name], new) for name, new in self._new_on_gpu.items()}
        self._results = [
            made.get(name) or bound or OrtValue(results[name]) for name, bound in self._destinations.items()
        ]
