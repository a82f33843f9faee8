"""Answers the finder's requests: one line of JSON in, one out."""

from __future__ import annotations

import importlib
import json
import os
import queue
import sys
import threading
import traceback
from typing import IO, Any

from . import REPLY_MARK, USER_ADAPTER


def serve(kind: str) -> None:
    """Serve the driver of an "adapter" or of a "command" until the finder goes away."""
    # Engines print and programs read, so the channel moves off the standard streams.
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    waiting: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, waiting), daemon=True).start()
    module = importlib.import_module(f"{__package__}.{kind}")  # a command's worker needs no NumPy
    driver = module.CommandDriver() if kind == "command" else module.AdapterDriver()
    while True:
        name, arguments = json.loads(waiting.get())
        try:
            reply = json.dumps({"result": getattr(driver, name)(**arguments)}, default=_plain)
        except Exception as error:
            reply = json.dumps({"error": _explain(error)})
        replies.write(f"\n{REPLY_MARK}{reply}\n")
        replies.flush()


def _listen(requests: IO[str], waiting: queue.SimpleQueue[str]) -> None:
    """Read on a thread of its own, so that even a busy worker sees the finder go."""
    for line in requests:
        waiting.put(line)
    os._exit(0)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _explain(error: Exception) -> str:
    """Give the error, and the line of a user's adapter that it came through."""
    text = str(error).strip()
    if type(error) is not RuntimeError:
        text = f"{type(error).__name__}: {text}"
    adapter = getattr(sys.modules.get(USER_ADAPTER), "__file__", None)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == adapter]
    if frames:
        text += f" (line {frames[-1].lineno} of {adapter})"
    return text
