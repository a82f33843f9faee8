"""Builds the graph of a TFLite subgraph, an operator at a time."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from cliffless.errors import CliffError, ModelError, UnsupportedError
from cliffless.formats.flatbuffer import flexible_numbers
from cliffless.formats.layers.movement import along
from cliffless.formats.tflite import ggml, tensors
from cliffless.formats.tflite.registry import DEFINITIONS
from cliffless.formats.tflite.schema import File, Operator, Subgraph, Tensor, at
from cliffless.formats.variants import VariantBuilder
from cliffless.graph.folding import MOST_SYMBOLIC_ELEMENTS, elements
from cliffless.graph.formula import INT64
from cliffless.graph.model import SourceNode, Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Shape

MOST_NESTING = 16
MOST_OPERATORS = 200_000  # counting a subgraph's each time that it is built
_WITHOUT_OUTPUTS = ("ASSIGN_VARIABLE", "CALL_ONCE")
_TAKE_STORED = ("FULLY_CONNECTED", "BATCH_MATMUL", "GATHER")  # which need no weights as constants
_HYBRID = ("CONV_2D", "FULLY_CONNECTED", "LSTM", "RNN", "SVDF")  # how the kinds that take float and bytes together end


def check_operators(file: File) -> None:
    counts = Counter(operator.kind for subgraph in file.subgraphs for operator in subgraph.operators)
    if missing := sorted(set(counts) - set(DEFINITIONS)):
        listed = ", ".join(f"{kind} ({counts[kind]})" for kind in missing)
        raise UnsupportedError(
            f"these operators are not supported: {listed}. Convert the model without them, or export it to ONNX"
        )


class Importer(VariantBuilder):
    """What an operator's definition builds with."""

    operator: Operator  # the one being built

    def __init__(self, file: File):
        super().__init__()
        self._file, self._depth, self._built = file, 0, 0
        self._stored_matrix = cache(ggml.stored_matrix)  # so that its readers share one
        self._constants: dict[Tensor, Value] = {}
        self.variables: dict[str, Value] = {}  # what each holds at this point, as it is stored
        self.variable_names: dict[Tensor, str] = {}  # of the tensors that are variables, or handles to them
        self.stream_names: dict[Tensor, str] = {}  # by the output of each seeded random operator

    def sizes_in(self, value: Value) -> Shape:
        """The elements of a short integer tensor, which may be known only at run time."""
        if value.dtype.kind not in "iu":
            self.fail(f"expected a tensor of sizes, got {value}")
        self.static(value.count, "the length of a list of sizes")
        return self.read_sizes(value if elements(value) is not None else self.cast(value, INT64))

    def integers_in(self, value: Value, what: str) -> list[int]:
        if value.dtype.kind not in "iu" or self.static(value.count, what) > MOST_SYMBOLIC_ELEMENTS:
            self.fail(f"expected a short list of integers for {what}, got {value}")
        return [int(number) for number in self.known(value, what).flat]

    def axis_in(self, value: Value, rank: int) -> int:
        if len(axes := self.integers_in(value, "the axis")) != 1:
            self.fail(f"expected one axis, got {axes}")
        return self.axis(axes[0], rank)

    def expect_rank(self, rank: int, *values: Value) -> None:
        if any(value.rank != rank for value in values):
            self.fail(f"expected operands of {rank} axes, got {list(values)}")

    def custom_options(self, needed: Sequence[str] = (), defaults: Mapping[str, float] = {}) -> dict[str, float]:
        options = {**defaults, **flexible_numbers(self.operator.custom_options.tobytes())}
        if missing := [name for name in needed if not abs(options.get(name, math.nan)) < 1e38]:
            self.fail(f"its options lack {', '.join(missing)}")
        return options

    def stream_name(self) -> str | None:
        """The variable that says how far a seeded random operator is. A called subgraph cannot keep one."""
        return None if self._depth else self.stream_names.get(self.operator.outputs[0])

    def call(self, index: int, arguments: Sequence[Value]) -> list[Value]:
        """The outputs of a subgraph."""
        subgraph = at(self._file.subgraphs, index, "subgraph")
        if self._depth >= MOST_NESTING:
            self.fail(f"subgraphs nest past the limit of {MOST_NESTING}, or call themselves")
        if [value.dtype for value in arguments] != list(map(tensors.storage, subgraph.inputs)):
            self.fail(f"subgraph {index} does not take {list(arguments)}")
        outer, self._depth = (self.operator, self.sources), self._depth + 1
        try:
            return self.build(subgraph, arguments, subgraph.outputs)
        finally:
            (self.operator, self.sources), self._depth = outer, self._depth - 1

    def build(self, subgraph: Subgraph, arguments: Sequence[Value], wanted: Sequence[Tensor]) -> list[Value]:
        values = dict(zip(subgraph.inputs, arguments))
        self._built += len(subgraph.operators) + len(subgraph.inputs) + len(wanted)
        if self._built > MOST_OPERATORS:
            raise ModelError(f"the model is past the limit of {MOST_OPERATORS} operators")
        for index, operator in enumerate(subgraph.operators):
            self.operator, self.sources = operator, (SourceNode(f"{operator.kind}_{index}", operator.kind),)
            for tensor, value in zip(operator.outputs, self._apply(operator, values)):
                if tensor.is_variable and tensor not in values:
                    self.assign(tensor, value)
                else:
                    values[tensor] = value
        self.sources = ()
        return [self._value(tensor, values) for tensor in wanted]

    def variable_name(self, tensor: Tensor | None) -> str:
        if tensor is None or tensor not in self.variable_names:
            raise UnsupportedError("a subgraph that is called cannot have or be passed variables: make them tensors")
        return self.variable_names[tensor]

    def assign(self, tensor: Tensor | None, value: Value) -> None:
        """Sets the variable that `tensor` is, or is a handle to."""
        name = self.variable_name(tensor)
        if self._depth:
            self.unsupported("a branch or a loop cannot assign a variable: make it an input and an output")
        if name in self.variables and self.variables[name].dtype != value.dtype:
            self.fail(f"it assigns {value} to a variable of {self.variables[name]}")
        self.variables[name] = value

    def update(self, state: Tensor, real: Value) -> None:
        if not state.is_variable:
            self.fail(f"its state {state.label!r} must be a variable")
        if state in self.variable_names or self._depth:  # or else it is an input, which the caller sets
            self.assign(state, self.stored(state, real))

    def _value(self, tensor: Tensor, values: dict[Tensor, Value]) -> Value:
        if tensor in values:
            return values[tensor]
        if tensor.is_variable:
            return self.variables[self.variable_name(tensor)]
        if tensor not in self._constants:
            if (array := tensors.elements(tensor)) is None:
                self.fail(f"tensor {tensor.label!r} is read, but holds no data and nothing before computes it")
            self._constants[tensor] = constant(array)
        return self._constants[tensor]

    def _scaling(self, tensor: Tensor, rank: int) -> tuple[Value, Value] | None:
        if (found := tensors.quantization(tensor)) is None:
            return None
        scale, zero = (
            constant(array[0]) if array.size == 1 else along(self, constant(array), found.axis, rank)
            for array in (found.scales, found.zeros)
        )
        return scale, zero

    def real(self, tensor: Tensor, value: Value) -> Value:
        scaling = self._scaling(tensor, value.rank)
        return self.dequantize(value, *scaling) if scaling else value

    def stored(self, tensor: Tensor, value: Value) -> Value:
        if value.dtype == np.float32 and (scaling := self._scaling(tensor, value.rank)):
            value = self.quantize(value, *scaling)
            if tensor.type not in tensors.NATIVE:  # it has fewer bits than the byte that holds it
                value = self.clip(value, *tensors.integer_range(tensor))
        if value.dtype != tensors.storage(tensor):
            self.fail(f"it gives {value.dtype}, but tensor {tensor.label!r} is {tensor.type}")
        return value

    def _apply(self, operator: Operator, values: dict[Tensor, Value]) -> list[Value]:
        definition = DEFINITIONS[operator.kind]

        is_hybrid = operator.kind.endswith(_HYBRID) and any(
            each and each.type == "float32" for each in operator.inputs[:1]
        )

        def operand(tensor: Tensor) -> Value:
            if operator.kind in _TAKE_STORED and tensor not in values and (matrix := self._stored_matrix(tensor)):
                return self.widen(matrix)
            value = self._value(tensor, values)
            if tensor.type == "uint8" and is_hybrid:  # early converters labelled these signed weights so
                value, tensor = self.bitcast(value, np.int8), replace(tensor, type="int8")
            return value if definition.raw else self.real(tensor, value)

        inputs = [operand(tensor) if tensor else None for tensor in operator.inputs]
        lacks_outputs = not operator.outputs and operator.kind not in _WITHOUT_OUTPUTS
        if (arguments := definition.arguments(inputs)) is None or lacks_outputs:
            self.fail(f"it cannot take the inputs {inputs} and give {len(operator.outputs)} outputs")
        options = definition.options(operator.options_code, operator.options)
        try:
            built = definition.build(self, *arguments, **options)
        except CliffError:
            raise
        except (ValueError, IndexError) as error:  # a list of sizes or axes of the wrong length
            raise ModelError(f"{self.sources[0]}: inputs {inputs} and options {options} do not fit together") from error
        results = [built] if isinstance(built, Value) else built
        if len(results) != len(operator.outputs):
            self.fail(f"it gives {len(results)} outputs, but the file lists {len(operator.outputs)}")
        return list(map(self.stored, operator.outputs, results))
