"""Settings that come from environment variables."""

import os

from cliffless.errors import InputError


def whole_number(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip()
    if text and not text.isdecimal():
        raise InputError(f"{variable} must be a whole number, got {text!r}")
    return int(text) if text else default


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")
