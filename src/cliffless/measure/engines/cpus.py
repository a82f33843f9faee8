"""Chooses the CPUs that workers run on, and pins them there."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from cliffless.cpu_speeds import parse_cpu_list
from cliffless.errors import InputError
from cliffless.measure.engines.topology import Cpu, describe_cpus
from cliffless.measure.settings import FinderSettings

_CANNOT_PIN = (AttributeError, OSError, NotImplementedError)
_CPU_LIST = re.compile(r"[0-9]{1,4}(-[0-9]{1,4})?(,[0-9]{1,4}(-[0-9]{1,4})?)*")


def choose_cpus(settings: FinderSettings) -> list[Cpu]:
    """Return the CPUs that every side is pinned to, or none if this platform cannot pin."""
    try:
        allowed = os.sched_getaffinity(0)
        cpus = describe_cpus(allowed | set(settings.cpus or ()))
        if settings.cpus:
            return [each for each in cpus if each.cpu in settings.cpus]
        chosen = _best_first(cpus)[: settings.threads]
        with pinned([each.cpu for each in chosen]):
            return sorted(chosen, key=lambda each: each.cpu)
    except _CANNOT_PIN:
        return []


def parse_cpus(text: str) -> tuple[int, ...]:
    """Read the value of `--cpus`, and check that a process can be pinned to each of them."""
    listed = "".join(text.split())
    if not _CPU_LIST.fullmatch(listed) or not all(map(parse_cpu_list, listed.split(","))):
        raise InputError(f"cannot read --cpus {text!r}: expected numbers and rising ranges, as in 0,2,4-7")
    cpus = sorted(parse_cpu_list(listed))
    # Trying is the only test: an isolated CPU is outside our own affinity, and is the best one to ask for.
    for cpu in cpus:
        try:
            with pinned([cpu]):
                pass
        except OSError:
            raise InputError(f"--cpus {text}: CPU {cpu} does not exist, or this process may not use it") from None
        except _CANNOT_PIN:
            raise InputError("--cpus needs a system that can pin processes, such as Linux") from None
    return tuple(cpus)


@contextlib.contextmanager
def pinned(cpus: Sequence[int]) -> Iterator[None]:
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


def _best_first(cpus: Sequence[Cpu]) -> list[Cpu]:
    """Every core's first thread comes before any second one. Then the fastest kind leads, a socket at a time."""
    threads_seen: Counter[int] = Counter()
    ranks = {}
    for each in cpus:
        ranks[each] = threads_seen[each.core], each.speed_rank, each.socket, each.cpu
        threads_seen[each.core] += 1
    return sorted(cpus, key=lambda each: ranks[each])
