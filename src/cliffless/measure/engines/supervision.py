"""Sees to it that no worker or build outlives the command that started it."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def supervised(process: subprocess.Popen[Any]) -> Iterator[None]:
    """End a process that leads its own session on the way out, and even if we are killed before that."""
    guard = None
    try:
        guard = _start_guard(process.pid)
        yield
    finally:
        end(process)
        if guard:
            guard.kill()
            guard.communicate()


def _start_guard(group: int) -> subprocess.Popen[bytes] | None:
    """Start a shell that kills a process group once its pipe from us closes, as it does when we die."""
    # Wine can start the host's /bin/sh, which would take a Windows process's number for a Linux group's.
    # On Windows a worker leaves by itself when its own pipe closes.
    if sys.platform == "win32":
        return None
    try:
        return subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill -s KILL -- -{group}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:  # a minimal container has no shell
        return None


def end(process: subprocess.Popen[Any]) -> None:
    """Kill a process that leads a session of its own, with everything that it started."""
    descendants: list[Any] = []
    with contextlib.suppress(Exception):  # psutil fails in many ways where there is no /proc
        import psutil

        if process.returncode is None:
            descendants = psutil.Process(process.pid).children(recursive=True)
    if sys.platform != "win32":
        with contextlib.suppress(AttributeError, OSError):
            os.killpg(process.pid, signal.SIGKILL)
    for member in [*descendants, process]:
        with contextlib.suppress(Exception):
            member.kill()
    process.wait()
