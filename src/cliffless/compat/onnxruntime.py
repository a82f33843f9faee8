"""The module-level functions that programs written for onnxruntime call."""

from cliffless.session.providers import CPU_PROVIDER, CUDA_PROVIDER


def get_available_providers() -> list[str]:
    """Programs pass this list to their sessions, so it has CUDA only where a model can be compiled and run there.

    The driver is not started, so the process may still fork.
    """
    from importlib.util import find_spec

    from cliffless.runtime.cuda.api import is_installed

    return get_all_providers() if find_spec("triton") and is_installed() else [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CUDA_PROVIDER, CPU_PROVIDER]


def get_device() -> str:
    return "GPU" if CUDA_PROVIDER in get_available_providers() else "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: cliffless keeps no log, and warns through Python's `warnings`."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: cliffless keeps no log."""


def disable_telemetry_events() -> None:
    """Has no effect: cliffless has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect: cliffless has no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Has no effect: cliffless needs no library but NVIDIA's driver."""
