"""Builds the package that stands in for onnxruntime.

Its sessions are ours. Its tools, such as `onnxruntime.quantization`, are the real package's own files where that is
installed: they import `onnxruntime` like any program, and so run their models on cliffless.
"""

from __future__ import annotations

import os
import sys
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_loader
from types import ModuleType
from typing import Any, NoReturn

import cliffless
from cliffless.compat.onnxruntime_extras import EXTRAS, VERSION

_TOOLS = ("backend", "datasets", "quantization", "tools", "transformers")
_NATIVE_MODULE = "onnxruntime_pybind11_state"
# Programs import onnxruntime's exceptions, and sometimes its classes, from these.
_INNER_MODULES = ("_pybind_state", _NATIVE_MODULE, "onnxruntime_inference_collection")
_EXCEPTIONS = {
    **dict.fromkeys(["Fail", "RuntimeException", "EngineError", "EPFail", "DeviceReset"], cliffless.CliffError),
    **dict.fromkeys(["ModelLoaded", "ModelLoadCanceled", "ModelRequiresCompilation"], cliffless.CliffError),
    **dict.fromkeys(["NoSuchFile", "NoModel", "NotFound", "InvalidProtobuf", "InvalidGraph"], cliffless.ModelError),
    "InvalidArgument": cliffless.InputError,
    "NotImplemented": cliffless.UnsupportedError,
}
# How the names start of the native functions that the tools call. They convert weights or describe operators.
_NATIVE_HELPERS = ("quantize_", "pack_", "get_all_op", "get_shape_inference_", "schemadef", "opkernel")


def fill_package(package: ModuleType) -> None:
    real = _real_folder()
    names = {name: getattr(cliffless, name) for name in cliffless.__all__} | EXTRAS
    names |= {"__version__": VERSION, "version": VERSION, "cliffless_version": cliffless.__version__}
    vars(package).update(names, __getattr__=_no_such_name)
    names |= _EXCEPTIONS | {"Session": cliffless.InferenceSession}  # onnxruntime's base class of sessions
    capi = _add_module(package, "capi", names)
    capi.__path__ = [os.path.join(real, "capi")] if real else []
    for name in _INNER_MODULES:
        _add_module(capi, name, names | {"__getattr__": partial(_native_helper, real)})
    if real:
        package.__path__ = [real]
    else:
        sys.meta_path.append(_AbsentTools())


def _real_folder() -> str | None:
    """The first onnxruntime on Python's path that is not a stand-in."""
    for entry in sys.path:
        folder = os.path.abspath(os.path.join(entry, "onnxruntime"))
        if os.path.isfile(os.path.join(folder, "capi", "_pybind_state.py")):
            return folder
    return None


def _add_module(parent: ModuleType, name: str, content: dict[str, Any]) -> ModuleType:
    module = ModuleType(f"{parent.__name__}.{name}")
    vars(module).update(content, __spec__=spec_from_loader(module.__name__, None))
    sys.modules[module.__name__] = module
    setattr(parent, name, module)
    return module


def _no_such_name(name: str) -> NoReturn:
    raise AttributeError(f"cliffless stands in for onnxruntime {VERSION} here, and has no {name!r}")


def _not_installed(name: str) -> ModuleNotFoundError:
    return ModuleNotFoundError(
        f"{name} is a tool of the real onnxruntime, for which cliffless stands in here. Run `pip install onnxruntime`,"
        " outside `cliffless exec`; its tools will then run their models on cliffless",
        name=name,
    )


class _AbsentTools:
    """The last of Python's finders, which says what to install."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        package, _, tool = name.partition(".")
        if package == "onnxruntime" and tool in _TOOLS:
            raise _not_installed(name)


def _native_helper(real: str | None, name: str) -> Any:
    if not name.startswith(_NATIVE_HELPERS):
        _no_such_name(name)
    if real is None:
        raise _not_installed(name)
    return getattr(_native_module(real), name)


@cache
def _native_module(real: str) -> ModuleType:
    # A native module may enter itself in `sys.modules`, so it gets a name that leaves ours in place.
    spec = PathFinder.find_spec(f"_real_onnxruntime.{_NATIVE_MODULE}", [os.path.join(real, "capi")])
    if spec is None or spec.loader is None:
        raise ImportError(f"the onnxruntime in {real} has no native module for this Python: install it again")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
