"""Shares a compile's work among threads. Copying arrays, hashing and writing files all let go of the GIL.

This cannot use `concurrent.futures`: a fork takes that module's lock, and only then waits for the compile to end.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")


def for_each(work: Callable[[T], None], items: Iterator[T], threads: int) -> None:
    """Does the work for each item, in any order. The caller is one of the threads, and gets the first error."""
    taking = threading.Lock()
    errors: list[BaseException] = []

    def take_turns() -> None:
        try:
            while not errors:
                with taking:
                    item = next(items, None)
                if item is None:
                    return
                work(item)
        except BaseException as error:  # an interrupt too, which must stop the others
            errors.append(error)

    helpers = []
    with suppress(RuntimeError):  # at the system's limit on threads, or at exit, the caller does the work
        for _ in range(threads - 1):
            helper = threading.Thread(target=take_turns)
            helper.start()
            helpers.append(helper)
    take_turns()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]


@contextmanager
def meanwhile(work: Callable[[], None]) -> Iterator[None]:
    """Does the work on another thread while the block runs. Its error takes the place of any from the block."""
    errors: list[Exception] = []

    def attempt() -> None:
        try:
            work()
        except Exception as error:
            errors.append(error)

    helper = threading.Thread(target=attempt)
    try:
        helper.start()
    except RuntimeError:  # as in `for_each`
        attempt()
    try:
        yield
    finally:
        if helper.is_alive():
            helper.join()
        if errors:
            raise errors[0]
