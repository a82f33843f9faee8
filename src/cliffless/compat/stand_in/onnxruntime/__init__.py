"""cliffless under onnxruntime's name."""

import sys
from types import ModuleType

try:
    import cliffless
except ModuleNotFoundError as error:
    raise ImportError(f"`cliffless exec` needs cliffless installed for {sys.executable} too: {error}") from error

globals().update({name: getattr(cliffless, name) for name in cliffless.__all__})
__version__ = "1.32.0"  # the release whose interface this follows, since programs compare it with a minimum
cliffless_version = cliffless.__version__

# Programs import onnxruntime's exceptions, and sometimes its classes, from its inner modules.
_EXCEPTIONS = {
    **dict.fromkeys(["Fail", "RuntimeException", "EngineError", "EPFail"], cliffless.CliffError),
    **dict.fromkeys(["NoSuchFile", "NoModel", "InvalidProtobuf", "InvalidGraph"], cliffless.ModelError),
    "InvalidArgument": cliffless.InputError,
    "NotImplemented": cliffless.UnsupportedError,
}
for _path in "capi", "capi._pybind_state", "capi.onnxruntime_pybind11_state", "capi.onnxruntime_inference_collection":
    _module = sys.modules[f"{__name__}.{_path}"] = ModuleType(f"{__name__}.{_path}")
    vars(_module).update({name: globals()[name] for name in cliffless.__all__}, __path__=[], **_EXCEPTIONS)
    _parent, _, _name = _module.__name__.rpartition(".")
    setattr(sys.modules[_parent], _name, _module)


def __getattr__(name: str) -> object:
    raise AttributeError(f"cliffless stands in for onnxruntime here, under `cliffless exec`, and has no {name!r}")
