"""Execution providers. There is one, and asking for another falls back to it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from cliffless.errors import InputError

CPU_PROVIDER = "CPUExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]] | None


def check_providers(providers: Providers, options: ProviderOptions) -> None:
    listed = [providers] if isinstance(providers, str) else list(providers or ())
    if listed and options and len(options) != len(listed):
        raise InputError(f"there are {len(listed)} providers and {len(options)} provider_options; give one for each")
    for provider in listed:
        name = provider[0] if isinstance(provider, tuple | list) and len(provider) == 2 else provider
        if not isinstance(name, str):
            raise InputError(f"a provider must be a name or a (name, options) pair, got {provider!r}")
        if name != CPU_PROVIDER:
            warnings.warn(f"cliffless has no {name}, and runs the model with {CPU_PROVIDER}", stacklevel=3)
