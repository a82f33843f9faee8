"""A worker process as the driver sees it: pinned, asked with a deadline, and always ended."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cliffless.errors import CliffError
from cliffless.measure.engines.engine import WORKER_FOLDER, Engine
from cliffless.measure.worker import REPLY_MARK

_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class EngineError(CliffError):
    """An engine could not be installed, built or started, or it failed, crashed or hung."""


class RefusedError(EngineError):
    """An engine raised an error, and its worker can still be asked."""


def choose_cpus(threads: int) -> list[int]:
    """Return the CPUs that every side is pinned to, or none if this platform cannot pin."""
    try:
        cpus = sorted(os.sched_getaffinity(0))[:threads]
        with _pinned(cpus):
            return cpus
    except (AttributeError, OSError, NotImplementedError):
        return []


@contextlib.contextmanager
def _pinned(cpus: list[int]) -> Iterator[None]:
    """Pin the calling thread for a moment: a process that it starts inherits that from its first instruction."""
    if not cpus:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextlib.contextmanager
def supervised(process: subprocess.Popen[Any]) -> Iterator[None]:
    """End a process that leads its own session on the way out, and even if we are killed before that."""
    guard = None
    try:
        guard = _start_guard(process.pid)
        yield
    finally:
        _end(process)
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


def _end(process: subprocess.Popen[Any]) -> None:
    """Kill a process that leads a session of its own, with everything that it started."""
    family: list[Any] = []
    with contextlib.suppress(Exception):  # psutil fails in many ways where there is no /proc
        import psutil

        family = psutil.Process(process.pid).children(recursive=True) if process.returncode is None else []
    if sys.platform != "win32":
        with contextlib.suppress(AttributeError, OSError):
            os.killpg(process.pid, signal.SIGKILL)
    for member in [*family, process]:
        with contextlib.suppress(Exception):
            member.kill()
    process.wait()


class Process:
    """One fresh process for one engine."""

    def __init__(self, engine: Engine, python: str, threads: int, timeout: float) -> None:
        self._name, self._timeout = engine.text, timeout
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        environment = {**os.environ, **dict.fromkeys(_THREAD_COUNTS, str(threads)), **_NO_TELEMETRY}
        with _pinned(choose_cpus(threads)):
            try:
                self._process = subprocess.Popen(
                    [python, WORKER_FOLDER / "__main__.py", "command" if engine.kind == "command" else "adapter"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    env=environment | engine.environment,
                    cwd=engine.folder,
                    start_new_session=True,
                )
            except OSError as error:
                raise EngineError(f"{engine.text}: cannot start {python}: {error.strerror}") from error
        self._supervision = contextlib.ExitStack()
        self._supervision.enter_context(supervised(self._process))
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, request: str, doing: str = "running", **arguments: Any) -> Any:
        """Call a method of the worker's runner. `doing` completes "failed while ..." in an error."""
        assert self._process.stdin
        with contextlib.suppress(OSError):  # a dead worker is reported below
            self._process.stdin.write(json.dumps([request, arguments], default=os.fspath).encode() + b"\n")
            self._process.stdin.flush()
        try:
            line = self._replies.get(timeout=self._timeout)
        except queue.Empty:
            _end(self._process)
            problem = f"hung while {doing}: no answer in {self._timeout:g} s, so it was stopped (see --timeout)"
            raise EngineError(f"{self._name} {problem}{self._last_words()}") from None
        if line is None:
            raise EngineError(f"{self._name} crashed while {doing} ({self._exit_status()}){self._last_words()}")
        reply = json.loads(line)
        if "error" in reply:
            raise RefusedError(f"{self._name} failed while {doing}: {reply['error']}")
        return reply["result"]

    def outside_memory(self) -> dict[str, float]:
        """Return the worker's memory as the operating system tells it to us, for platforms without /proc."""
        try:
            import psutil

            process = psutil.Process(self._process.pid)
            # On Windows a virtual environment's interpreter is a launcher, and its child does the work.
            usage = max((each.memory_info() for each in [process, *process.children()]), key=lambda each: each.rss)
        except Exception:
            return {}
        fields = {"resident_mb": "rss", "virtual_mb": "vms", "peak_mb": "peak_wset"}
        return {key: getattr(usage, name) / 2**20 for key, name in fields.items() if hasattr(usage, name)}

    def close(self) -> None:
        self._supervision.close()
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._log.close()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith(REPLY_MARK.encode()):
                    self._replies.put(line[len(REPLY_MARK) :])
        self._replies.put(None)

    def _exit_status(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        _end(self._process)
        code = self._process.returncode
        return f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"

    def _last_words(self) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 1500, 0))
        text = self._log.read().decode(errors="replace").strip()
        return f". It last printed:\n{text}" if text else ""


def scratch_folder(stack: contextlib.ExitStack) -> Path:
    """Return a temporary folder that lasts as long as `stack`."""
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cliffless-", ignore_cleanup_errors=True)))
