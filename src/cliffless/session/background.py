"""The threads behind `InferenceSession.run_async`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeAlias

from cliffless.runtime.pool import pool_size

Callback: TypeAlias = Callable[[list[Any], Any, str], object]


@cache
def _threads() -> ThreadPoolExecutor:
    """Each running call has an arena, so calls beyond the cores wait. A second thread serves a callback that blocks."""
    cores, _ = pool_size()
    return ThreadPoolExecutor(max(cores, 2), "cliffless_async")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)


def start(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    _threads().submit(_run_and_report, run, callback, user_data)


def _run_and_report(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    try:
        outputs, message = run(), ""
    except Exception as error:
        outputs, message = [], str(error) or type(error).__name__
    try:
        callback(outputs, user_data, message)
    except Exception:
        sys.excepthook(*sys.exc_info())  # nobody reads the future, which would keep it
