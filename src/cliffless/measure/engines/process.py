"""A worker process as the finder sees it: pinned, asked with a deadline, and always ended."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import tempfile
import threading
from typing import Any

from cliffless.measure.engines.cpus import choose_cpus, pinned
from cliffless.measure.engines.engine import WORKER_FOLDER, Engine
from cliffless.measure.engines.errors import EngineError, RefusedError
from cliffless.measure.engines.supervision import end, supervised
from cliffless.measure.settings import FinderSettings
from cliffless.measure.worker import REPLY_MARK

_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_SHOWN_LOG_BYTES = 1500
_SHOWN_ERROR_CHARACTERS = 1000


class Process:
    """One fresh process for one engine."""

    def __init__(self, engine: Engine, python: str, settings: FinderSettings) -> None:
        self._name = engine.text
        self._explains_in_log = engine.kind == "onert"  # whose exceptions hold only a status code
        self._timeout = settings.timeout
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        thread_counts = dict.fromkeys(_THREAD_COUNTS, str(settings.threads))
        driver = "command" if engine.kind == "command" else "adapter"
        with pinned([each.cpu for each in choose_cpus(settings)]):
            try:
                self._process = subprocess.Popen(
                    [python, WORKER_FOLDER / "__main__.py", driver],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    env=os.environ | thread_counts | _NO_TELEMETRY | engine.environment,
                    cwd=engine.folder,
                    start_new_session=True,
                )
            except OSError as error:
                raise EngineError(f"{engine.text}: cannot start {python}: {error.strerror}") from error
        self._supervision = contextlib.ExitStack()
        self._supervision.enter_context(supervised(self._process))
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, request: str, doing: str = "running", **arguments: Any) -> Any:
        """Call a method of the worker's driver. `doing` completes "failed while ..." in an error."""
        assert self._process.stdin
        with contextlib.suppress(OSError):  # a dead worker is reported below
            self._process.stdin.write(json.dumps([request, arguments], default=os.fspath).encode() + b"\n")
            self._process.stdin.flush()
        try:
            line = self._replies.get(timeout=self._timeout)
        except queue.Empty:
            end(self._process)
            problem = f"hung while {doing}: no answer in {self._timeout:g} s, so it was stopped (see --timeout)"
            raise EngineError(f"{self._name} {problem}{self._last_words()}") from None
        if line is None:
            raise EngineError(f"{self._name} crashed while {doing} ({self._exit_status()}){self._last_words()}")
        reply = json.loads(line)
        if "error" in reply:
            reason = _shortened(reply["error"]) + (self._last_words() if self._explains_in_log else "")
            raise RefusedError(f"{self._name} failed while {doing}: {reason}")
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
        end(self._process)
        code = self._process.returncode
        return f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"

    def _last_words(self) -> str:
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(size - _SHOWN_LOG_BYTES, 0))
        text = self._log.read().decode(errors="replace").strip()
        return f". It last printed:\n{text}" if text else ""


def _shortened(error: str) -> str:
    """An engine may list every input of a model. The start of its error says what failed, and the end why."""
    if len(error) <= _SHOWN_ERROR_CHARACTERS:
        return error
    kept = _SHOWN_ERROR_CHARACTERS * 2 // 5
    return f"{error[:kept]} [{len(error) - 2 * kept} characters left out] {error[-kept:]}"
