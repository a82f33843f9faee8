"""LiteRT's `Interpreter`, on our own engine."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cliffless.errors import CliffError, InputError, UnsupportedError
from cliffless.runtime.program import Array
from cliffless.session.options import Settings
from cliffless.session.precision import checked_precision, on_cpu, warn_unless_compiled_in
from cliffless.session.source import Source
from cliffless.session.subgraphs import ResizableSubgraph, require_model
from cliffless.session.values import numpy_type

if TYPE_CHECKING:
    from cliffless.compat.stored_tensors import StoredTensors

Details = dict[str, Any]


def _details(port: Mapping[str, Any], shape: Sequence[int]) -> Details:
    stored = port["details"]
    scales, zeros = np.array(stored["scales"], np.float32), np.array(stored["zero_points"], np.int64).astype(np.int32)
    return {
        "name": stored["name"],
        "index": stored["index"],
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(stored["shape_signature"] if -1 in stored["shape_signature"] else shape, np.int32),
        "dtype": numpy_type(port["type"]).type,
        "quantization": (float(scales[0]), int(zeros[0])) if scales.size == zeros.size == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zeros,
            "quantized_dimension": stored["quantized_dimension"],
            "block_size": 0,
        },
        "sparsity_parameters": {},
    }


class _Tensors:
    """The current inputs and outputs of one subgraph, by tensor index."""

    def __init__(self, subgraph: ResizableSubgraph):
        self.subgraph = subgraph
        if not all("index" in port["details"] for port in (*subgraph.inputs, *subgraph.outputs)):
            raise InputError("Interpreter takes TFLite models; open any other with InferenceSession")
        self.inputs = {port["details"]["index"]: port for port in subgraph.inputs}
        self.outputs = {port["details"]["index"]: port for port in subgraph.outputs}
        self.shapes = {index: tuple(max(n, 0) for n in port["details"]["shape"]) for index, port in self.inputs.items()}
        self.given: dict[int, Array] = {}
        self.results: dict[int, Array] = {}

    def input_port(self, index: int) -> Mapping[str, Any]:
        if index not in self.inputs:
            raise InputError(f"tensor {index} is not an input; the inputs are tensors {list(self.inputs)}")
        return self.inputs[index]

    def resize(self, index: int, shape: tuple[int, ...]) -> None:
        if shape != self.shapes[index]:
            self.shapes[index], self.results = shape, {}
            self.given.pop(index, None)
            self.subgraph.reset()

    def input(self, index: int) -> Array:
        if index not in self.given:
            self.given[index] = np.zeros(self.shapes[index], numpy_type(self.inputs[index]["type"]))
        return self.given[index]

    def set(self, index: int, value: ArrayLike) -> None:
        port, array = self.input_port(index), np.asarray(value)
        place = self.input(index)
        if array.dtype != place.dtype:
            cure = f"convert it with .astype(np.{place.dtype})"
            raise InputError(f"input {port['name']!r} must be {place.dtype}, got {array.dtype}; {cure}")
        if array.shape != place.shape:
            cure = "reshape it, or call resize_tensor_input first"
            raise InputError(f"input {port['name']!r} must be {list(place.shape)}, got {list(array.shape)}; {cure}")
        place[...] = array

    def prepare(self) -> None:
        self.subgraph.prepare({port["name"]: self.shapes[index] for index, port in self.inputs.items()})

    def invoke(self, *, keeps_state: bool = True) -> None:
        feed = {port["name"]: self.input(index) for index, port in self.inputs.items()}
        results = self.subgraph.run(feed, keeps_state=keeps_state)
        self.results = {port["details"]["index"]: result for port, result in zip(self.subgraph.outputs, results)}

    def holds(self, index: int) -> bool:
        return index in self.inputs or index in self.outputs

    def tensor(self, index: int) -> Array:
        if index in self.inputs:
            return self.input(index)
        if index in self.results:
            return self.results[index]
        return np.zeros(self.output_shape(index), numpy_type(self.outputs[index]["type"]))

    def output_shape(self, index: int) -> Sequence[int]:
        port = self.outputs[index]
        resized = any(shape != tuple(self.inputs[i]["details"]["shape"]) for i, shape in self.shapes.items())
        if resized and not self.results:
            with suppress(CliffError):  # the inputs may be unset, and `invoke` will report any fault of the real ones
                self.invoke(keeps_state=False)
        if index in self.results:
            return self.results[index].shape
        return list(port["details"]["shape"] if None in port["shape"] else port["shape"])

    def details(self, index: int, *, of_input: bool) -> Details:
        if of_input:
            return _details(self.input_port(index), self.shapes[index])
        return _details(self.outputs[index], self.output_shape(index))


class SignatureRunner:
    """Runs one of a model's signatures. It takes arrays by name, at any size, and returns a dict of arrays."""

    def __init__(self, tensors: _Tensors, signature: Mapping[str, Any]):
        self._tensors = tensors
        self._inputs: dict[str, int] = signature["inputs"]
        self._outputs: dict[str, int] = signature["outputs"]

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, Array]:
        if inputs.keys() != self._inputs.keys():
            raise InputError(f"this signature takes the inputs {list(self._inputs)}, got {list(inputs)}")
        for name, index in self._inputs.items():
            self._tensors.input_port(index)
            self._tensors.resize(index, np.shape(inputs[name]))
            self._tensors.set(index, inputs[name])
        self._tensors.invoke()
        return {name: self._tensors.tensor(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._tensors.details(index, of_input=True) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._tensors.details(index, of_input=False) for name, index in self._outputs.items()}


class Interpreter:
    """A compiled TFLite model, behind the calls of LiteRT's `Interpreter`.

    It holds its inputs and outputs between calls, so give each thread its own, or use `InferenceSession`.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: object = None,
        experimental_preserve_all_tensors: bool = False,
        *,
        precision: str = "float32",
        **kwargs: Any,
    ):
        """`num_threads` defaults to the fast cores, and `precision` is as in `SessionOptions`.

        The resolver and further keywords have no effect.
        """
        if (model_path is None) == (model_content is None):
            raise InputError("give either model_path or model_content")
        if experimental_delegates:
            raise UnsupportedError("cliffless runs on the CPU and loads no delegates; leave experimental_delegates out")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < -1):
            raise InputError(f"num_threads must be a whole number, or None or -1 for the default; got {num_threads!r}")
        self._threads = 0 if num_threads in (None, -1) else max(num_threads or 1, 1)
        self._preserving = experimental_preserve_all_tensors
        self._source = Source.of(model_path or model_content or b"", keep=True)  # a resize may compile it again
        self._variables: dict[str, Array] = {}
        precision = checked_precision(precision, "precision")
        self._precision = "float32" if self._source.is_compiled else on_cpu(precision)
        self._main = self._open(0)
        if target := self._main.subgraph.compiled_target:
            warn_unless_compiled_in(precision, target, self._source.name)
        self._subgraphs = {0: self._main}
        self._signatures: dict[str, Any] = self._main.subgraph.metadata.get("signatures", {})

    def _open(self, index: int) -> _Tensors:
        inner = self._stored.computed(index) if self._preserving and self._is_tflite() else ()
        settings = Settings(inner, {}, (), index, precision=self._precision)
        return _Tensors(ResizableSubgraph(self._source, self._threads, settings, self._variables))

    def _is_tflite(self) -> bool:
        """Of any other file, loading says what it is."""
        from cliffless.formats.identifiers import is_for_tflite_reader

        return self._source.is_compiled or is_for_tflite_reader(self._source.read())

    @cached_property
    def _stored(self) -> StoredTensors:
        from cliffless.compat.stored_tensors import StoredTensors  # imports the reader, which a cache hit does without

        return StoredTensors(self._source)

    def _tensor(self, index: int, subgraph: int) -> Array:
        held = self._subgraphs.get(subgraph)
        return held.tensor(index) if held and held.holds(index) else self._stored.constant(subgraph, index)

    def allocate_tensors(self) -> None:
        """Compiles for resized inputs, if they leave the model's signature. Otherwise there is nothing to do."""
        self._main.prepare()

    def get_input_details(self) -> list[Details]:
        return [self._main.details(index, of_input=True) for index in self._main.inputs]

    def get_output_details(self) -> list[Details]:
        own = [port for port in self._main.subgraph.outputs if port["name"] not in self._main.subgraph.inner]
        return [self._main.details(port["details"]["index"], of_input=False) for port in own]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        """An inner tensor has the shape that the file declares, unless all tensors are preserved."""
        ports, held = self._stored.ports(subgraph_index), self._subgraphs.get(subgraph_index)
        return [
            held.details(index, of_input=index in held.inputs)
            if held and held.holds(index)
            else _details(port, port["details"]["shape"])
            for index, port in ports.items()
        ]

    def num_subgraphs(self) -> int:
        return len(self._stored.subgraphs)

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int] | Array, strict: bool = False) -> None:
        """With `strict`, only the axes that are -1 in the input's `shape_signature` may change.

        An output may be resized too. As in LiteRT that has no lasting effect, since its shape follows from the inputs.
        """
        port = self._main.outputs.get(input_index) or self._main.input_port(input_index)
        sizes = np.asarray(tensor_size)
        if sizes.ndim != 1 or (
            sizes.size and (sizes.dtype.kind not in "iuf" or (sizes < 0).any() or (sizes % 1).any())
        ):
            raise InputError(f"the new shape of tensor {port['name']!r} must be a list of sizes, got {tensor_size!r}")
        shape, signature = tuple(map(int, sizes)), port["details"]["shape_signature"]
        if strict and (len(shape) != len(signature) or any(0 <= a != b for a, b in zip(signature, shape))):
            raise InputError(f"tensor {port['name']!r} has the signature {signature}, which {list(shape)} does not fit")
        if input_index in self._main.inputs:
            self._main.resize(input_index, shape)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copies `value` into an input, whose type and shape it must have."""
        self._main.set(tensor_index, value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of an input, an output or a constant, or of any tensor if all are preserved."""
        return self._tensor(tensor_index, subgraph_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives an input or an output without copying it. Writing to an input's array sets it."""
        return lambda: self._tensor(tensor_index, 0)

    def reset_all_variables(self) -> None:
        """Clears the state of recurrent layers and random operators, which otherwise passes from call to call."""
        for tensors in self._subgraphs.values():
            tensors.subgraph.reset()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {side: sorted(signature[side]) for side in ("inputs", "outputs")}
            for key, signature in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if the model has one signature."""
        keys = list(self._signatures)
        key = keys[0] if signature_key is None and len(keys) == 1 else signature_key
        if key is None or key not in keys:
            cure = f"choose one of {keys}" if keys else "it has none, so use set_tensor and invoke"
            raise InputError(f"the model has no signature {signature_key!r}; {cure}")
        index = self._signatures[key]["subgraph"]
        if index not in self._subgraphs:
            require_model(self._source, f"run subgraph {index}")
            self._subgraphs[index] = self._open(index)
        return SignatureRunner(self._subgraphs[index], self._signatures[key])
