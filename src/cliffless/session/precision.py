"""The precision that a session gets for the one that it asks for."""

from __future__ import annotations

import warnings

from cliffless.errors import InputError
from cliffless.runtime.cpu import host_has_bfloat16
from cliffless.runtime.program import Json

PRECISIONS = ("float32", "bfloat16", "float16")


class PrecisionWarning(UserWarning):
    """bfloat16 was asked for, and the model runs in float32. Its argument is the cause."""

    def __str__(self) -> str:
        return f"cliffless has no bfloat16 here, and runs the model in float32: {self.args[0]}"


def _warn(cause: str) -> None:
    warnings.warn(PrecisionWarning(cause), stacklevel=6)


def checked_precision(precision: object, name: str) -> str:
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise InputError(f"{name} must be one of {', '.join(PRECISIONS)}; got {precision!r}")
    return precision


def on_cpu(precision: str) -> str:
    """Settled before the cache is asked, so that a CPU without the instructions shares the entries of float32."""
    if precision != "bfloat16":
        return "float32"
    if host_has_bfloat16():
        return precision
    _warn("this CPU has neither AVX-512 BF16 nor Arm's BF16 instructions")
    return "float32"


def on_gpu(precision: str) -> str:
    if precision != "bfloat16":
        return precision
    _warn('it is for CPUs, and a GPU takes "float16"')
    return "float32"


def is_compiled_in_bfloat16(target: Json) -> bool:
    """Only such a program lists those instructions among its needs."""
    return any(feature in target["features"] for feature in ("avx512bf16", "bf16"))


def warn_unless_compiled_in(precision: str, target: Json, name: str) -> None:
    """A compiled program keeps the precision that it was compiled in."""
    if precision == "bfloat16" and not is_compiled_in_bfloat16(target):
        _warn(f"{name} was not compiled with --precision bfloat16")
