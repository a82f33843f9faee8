"""Execution providers. There are two, and asking for another falls back to the next one listed."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from cliffless.errors import InputError, UnsupportedError
from cliffless.session.options import Settings

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]] | None
_SWITCHES = {"0": False, "false": False, "1": True, "true": True}


class CudaOptions(NamedTuple):
    """onnxruntime's other options tune cuDNN and its arena, and have no effect here."""

    device_id: int = 0
    use_tf32: bool = True
    has_own_stream: bool = False

    @classmethod
    def of(cls, given: object) -> CudaOptions:
        if not isinstance(given, Mapping):
            raise InputError(f"the options of {CUDA_PROVIDER} must be a dict, got {given!r}")
        device_id = str(given.get("device_id", 0))
        use_tf32 = str(given.get("use_tf32", 1)).lower()
        if not device_id.isdecimal():
            raise InputError(f"device_id must be a GPU's number, from 0; got {given['device_id']!r}")
        if use_tf32 not in _SWITCHES:
            raise InputError(f"use_tf32 must be 0 or 1, got {given['use_tf32']!r}")
        return cls(int(device_id), _SWITCHES[use_tf32], str(given.get("user_compute_stream", 0)) != "0")

    def applied_to(self, settings: Settings) -> Settings:
        """The settings of a program for this GPU. Raises `NoGpuError`."""
        from cliffless.runtime.cuda.gpu import open_gpu

        gpu = f"sm_{open_gpu(self.device_id).capability}"
        return settings._replace(gpu=gpu, device_id=self.device_id, use_tf32=self.use_tf32)

    def require_supported(self) -> None:
        if self.has_own_stream:
            raise UnsupportedError("user_compute_stream is not supported. Leave it out, and wait for that stream first")


def choose_provider(providers: Providers, options: ProviderOptions) -> CudaOptions | None:
    """The GPU's options if it is listed before the CPU. Warns of each provider that is neither."""
    listed = [providers] if isinstance(providers, str) else list(providers or ())
    if listed and options and len(options) != len(listed):
        raise InputError(f"there are {len(listed)} providers and {len(options)} provider_options; give one for each")
    given: dict[str, object] = {}
    for position, provider in enumerate(listed):
        is_pair = isinstance(provider, tuple | list) and len(provider) == 2
        name = provider[0] if is_pair else provider
        if not isinstance(name, str):
            raise InputError(f"a provider must be a name or a (name, options) pair, got {provider!r}")
        given.setdefault(name, provider[1] if is_pair else options[position] if options else {})
    chosen = next((name for name in given if name in (CPU_PROVIDER, CUDA_PROVIDER)), CPU_PROVIDER)
    for name in given:
        if name not in (CPU_PROVIDER, CUDA_PROVIDER):
            warnings.warn(f"cliffless has no {name}, and runs the model with {chosen}", stacklevel=3)
    return CudaOptions.of(given[chosen]) if chosen == CUDA_PROVIDER else None


class FallbackWarning(UserWarning):
    """A GPU was asked for, and the model runs on the CPU. Its argument is the cause."""

    def __str__(self) -> str:
        return f"cliffless has no {CUDA_PROVIDER} here, and runs the model with {CPU_PROVIDER}: {self.args[0]}"


def warn_of_fallback(cause: object) -> None:
    warnings.warn(FallbackWarning(str(cause)), stacklevel=5)


def describe(cuda: CudaOptions | None) -> dict[str, dict[str, str]]:
    """The providers in use, with their options as onnxruntime gives them."""
    if cuda is None:
        return {CPU_PROVIDER: {}}
    return {CUDA_PROVIDER: {"device_id": str(cuda.device_id), "use_tf32": str(int(cuda.use_tf32))}, CPU_PROVIDER: {}}
