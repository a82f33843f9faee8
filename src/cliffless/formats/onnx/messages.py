"""ONNX's protobuf messages, without importing the `onnx` package.

That import takes over a second, nearly all of it in `ml_dtypes`, and most models need only the messages. These classes
are built from the installed onnx's own descriptor, in a pool of their own, so a program that imports onnx is not
affected. They are not onnx's classes: a message crosses between the two as bytes.
"""

from __future__ import annotations

from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pool, message_factory  # type: ignore[import-untyped, unused-ignore]

_FILE = b"onnx/onnx-ml.proto"


def _stored_descriptor() -> bytes | None:
    """The descriptor is a constant of the module that protoc generated, which is read here and not run."""
    with suppress(AttributeError, ImportError, OSError, ValueError):
        package: Any = find_spec("onnx")
        module: Any = PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
        for constant in module.loader.get_code(module.name).co_consts:
            if isinstance(constant, bytes) and constant.startswith(b"\n%c%s" % (len(_FILE), _FILE)):
                return constant
    return None


def _imported_descriptor() -> bytes:
    import onnx

    return bytes(onnx.ModelProto.DESCRIPTOR.file.serialized_pb)


_pool = descriptor_pool.DescriptorPool()
_pool.AddSerializedFile(_stored_descriptor() or _imported_descriptor())


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"onnx.{name}"))


if TYPE_CHECKING:
    from onnx import AttributeProto as AttributeProto
    from onnx import FunctionProto as FunctionProto
    from onnx import GraphProto as GraphProto
    from onnx import ModelProto as ModelProto
    from onnx import NodeProto as NodeProto
    from onnx import OperatorSetIdProto as OperatorSetIdProto
    from onnx import SparseTensorProto as SparseTensorProto
    from onnx import TensorProto as TensorProto
    from onnx import TypeProto as TypeProto
else:
    AttributeProto = _message("AttributeProto")
    FunctionProto = _message("FunctionProto")
    GraphProto = _message("GraphProto")
    ModelProto = _message("ModelProto")
    NodeProto = _message("NodeProto")
    OperatorSetIdProto = _message("OperatorSetIdProto")
    SparseTensorProto = _message("SparseTensorProto")
    TensorProto = _message("TensorProto")
    TypeProto = _message("TypeProto")
