"""The module-level functions that programs written for onnxruntime call."""

from cliffless.session.providers import CPU_PROVIDER


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: cliffless keeps no log, and warns through Python's `warnings`."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: cliffless keeps no log."""


def disable_telemetry_events() -> None:
    """Has no effect: cliffless has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect: cliffless has no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Has no effect: cliffless loads no GPU libraries."""
