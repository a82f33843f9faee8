"""onnxruntime's rarer names. Few programs use them, so they are made when one is first asked for."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NoReturn

from cliffless.session import refusals
from cliffless.version import __version__

VERSION = "1.32.0"  # the release whose interface we follow, since programs compare it with a minimum


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"cliffless {__version__}, with the interface of onnxruntime {VERSION}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def _no_effect(*arguments: Any, **keywords: Any) -> None:
    """Has no effect: cliffless keeps no log, and sizes its own arenas and its one pool of threads."""


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class OrtArenaCfg:
    """Only `create_and_register_allocator` takes one, which has no effect."""

    __init__ = _no_effect


class OrtMemoryInfo:
    """Only `create_and_register_allocator` takes one, which has no effect."""

    __init__ = _no_effect


class _Refused(type):
    """A name that can be imported and can stand in an annotation. Calling it or reading a member says why not."""

    _reason: str

    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        raise refusals.refusal(cls.__name__, cls._reason)

    def __getattr__(cls, member: str) -> NoReturn:
        if member.startswith("_"):
            raise AttributeError(member)
        raise refusals.refusal(f"{cls.__name__}.{member}", cls._reason)


_REFUSED = {
    refusals.ADAPTERS: "AdapterFormat LoraAdapter",
    refusals.COMPILED_MODELS: """
        ModelCompiler ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions
        ModelPackageWriteMode OrtCompileApiFlags OrtEpContextData OrtEpContextDataBuffer OrtExternalInitializerInfo
    """,
    refusals.DEVICES: """
        OrtDevice OrtDeviceMemoryType OrtDeviceVendorId OrtEpDevice OrtExecutionProviderDevicePolicy OrtHardwareDevice
        OrtHardwareDeviceType OrtMemoryInfoDeviceType OrtSyncStream copy_tensors get_ep_devices
        register_execution_provider_library unregister_execution_provider_library
    """,
    refusals.KERNEL_CHOICES: "OrtEpAssignedNode OrtEpAssignedSubgraph",
    refusals.NATIVE_OBJECTS: "SessionIOBinding",
    refusals.SPARSE_TENSORS: "OrtSparseFormat SparseTensor",
}
_WORKING = (get_version_string, get_build_info, print_debug_info, has_collective_ops)
_OF_ALLOCATORS = (OrtAllocatorType, OrtMemType, OrtArenaCfg, OrtMemoryInfo)
_WITHOUT_EFFECT = (
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "set_default_logger_callback",
    "set_global_thread_pool_sizes",
)

EXTRAS: dict[str, Any] = {
    "package_name": "onnxruntime",
    "cuda_version": "",
    **{each.__name__: each for each in (*_WORKING, *_OF_ALLOCATORS)},
    **dict.fromkeys(_WITHOUT_EFFECT, _no_effect),
    **{name: _Refused(name, (), {"_reason": reason}) for reason, names in _REFUSED.items() for name in names.split()},
}
