"""The `onnx.backend` interface, on top of `InferenceSession`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from cliffless.errors import InputError, UnsupportedError
from cliffless.session.inference import InferenceSession
from cliffless.session.options import SessionOptions


class PreparedModel(base.BackendRep):
    def __init__(self, session: InferenceSession):
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, or in order, or a lone array. The outputs can be indexed by position or name."""
        if not isinstance(inputs, Mapping):
            names = [port.name for port in self._session.get_inputs()]
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(names):
                raise InputError(f"the model takes {len(names)} inputs ({', '.join(names)}), got {len(given)}")
            inputs = dict(zip(names, given))
        outputs = base.namedtupledict("Outputs", [port.name for port in self._session.get_outputs()])
        return outputs(*self._session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto | str | bytes, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Compiles a model, or the one in a file. Keywords that are fields of `SessionOptions` set those."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"device {device!r} is not supported: use 'CPU'")
        options = SessionOptions()
        for name, value in kwargs.items():
            if hasattr(options, name):
                setattr(options, name, value)
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return PreparedModel(InferenceSession(source, options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the operator set `opset_version` or the newest."""
        given = inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        helper = onnx.helper
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)
