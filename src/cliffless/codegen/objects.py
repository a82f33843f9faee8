"""Turns routines into object files on other threads, while the caller goes on writing more."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from queue import Empty, PriorityQueue
from typing import Protocol, Self

from cliffless.codegen import machine
from cliffless.codegen.targets import Target

_CHARACTERS_PER_THREAD = 40_000  # of text, which take LLVM much longer than a thread takes to start
_MOST_THREADS = 6  # past that many, the part under llvmlite's lock sets the pace
# A thread needs the GIL back after each of some thirty calls for one routine. With Python's usual turn of 5 ms, it
# would wait for longer than it works.
_TURN_SECONDS = 1e-4


class ObjectStore(Protocol):
    """Keeps object files between processes. A recipe is a text that says all that went into one."""

    def load_object(self, recipe: str) -> bytes | None: ...

    def store_objects(self, objects: Mapping[str, bytes]) -> None: ...


class _Job:
    def __init__(self, text: str):
        self.text = text
        self.claim = threading.Lock()  # the thread that gets it does the job
        self.done = threading.Event()
        self.result: bytes | Exception = b""

    def __lt__(self, other: _Job) -> bool:
        """The longest go first, so that the threads end together."""
        return len(self.text) > len(other.text)


class ObjectFiles:
    """A context in which each distinct text is compiled once, unless the store has it. One thread may call it.

    This cannot use `concurrent.futures`: a fork takes that module's lock, and only then waits for the compile to end.
    """

    def __init__(self, target: Target, cores: int, store: ObjectStore | None = None):
        self._target = target
        self._most_threads = min(cores, _MOST_THREADS)
        self._store = store
        self._stored: dict[str, bytes] = {}
        self._jobs: dict[str, _Job] = {}
        self._waiting = PriorityQueue[_Job]()  # an empty text ends a helper
        self._characters = 0  # of all jobs
        self._helpers: list[threading.Thread] = []
        self._settings = ExitStack()

    def __enter__(self) -> Self:
        self._settings.enter_context(machine.code_generation(self._target))
        return self

    def __exit__(self, *_: object) -> None:
        with self._settings:
            for job in self._jobs.values():
                job.claim.acquire(blocking=False)  # so that none starts after an error or an interrupt
            for _helper in self._helpers:
                self._waiting.put(_Job(""))
            for helper in self._helpers:
                helper.join()
        made = {text: job.result for text, job in self._jobs.items() if job.done.is_set()}
        objects = {self._recipe(text): code for text, code in made.items() if isinstance(code, bytes)}
        if self._store and objects:
            self._store.store_objects(objects)

    def start(self, texts: Iterable[str]) -> None:
        """Says that these will be asked for."""
        for text in texts:
            if text in self._jobs or text in self._stored:
                continue
            if self._store and (code := self._store.load_object(self._recipe(text))):
                self._stored[text] = code
            else:
                self._jobs[text] = _Job(text)
                self._waiting.put(self._jobs[text])
                self._characters += len(text)
        self._add_helpers()

    def finish(self, texts: Sequence[str]) -> Iterator[bytes]:
        """An object file for each text, in order. The caller compiles too, rather than wait."""
        self.start(texts)
        for text in texts:
            yield self._stored.get(text) or self._result(self._jobs[text])

    def _recipe(self, text: str) -> str:
        return f"{self._target!r}\n{text}"

    def _add_helpers(self) -> None:
        wanted = min(self._characters // _CHARACTERS_PER_THREAD, len(self._jobs), self._most_threads - 1)
        with suppress(RuntimeError):  # at the system's limit on threads, or at exit, the caller does the work
            while len(self._helpers) < wanted:
                helper = threading.Thread(target=self._help)
                helper.start()
                self._helpers.append(helper)
                self._settings.callback(sys.setswitchinterval, sys.getswitchinterval())
                sys.setswitchinterval(_TURN_SECONDS)

    def _help(self) -> None:
        while (job := self._waiting.get()).text:
            self._attempt(job)

    def _attempt(self, job: _Job) -> None:
        if job.claim.acquire(blocking=False):
            try:
                job.result = machine.object_code(self._target, job.text)
            except Exception as error:
                job.result = error
            job.done.set()

    def _result(self, job: _Job) -> bytes:
        with suppress(Empty):
            while not job.done.is_set():
                self._attempt(self._waiting.get_nowait())
        job.done.wait()
        if isinstance(job.result, Exception):
            raise job.result
        return job.result
