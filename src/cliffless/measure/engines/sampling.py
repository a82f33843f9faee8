"""Lets fresh workers take short turns on the same CPUs, in balanced random order."""

import contextlib
import math
import random
import time
from collections.abc import Iterator, Sequence

from cliffless.measure.engines.subject import Subject, Worker
from cliffless.measure.records import Side
from cliffless.measure.settings import Settings

_TURN_MS = 20
_MOST_PASSES_IN_A_TURN = 100
_STEADY_ROUNDS = 8
_WARMUP_PASSES, _WARMUP_MS = 3, 300


def balanced_orders(count: int, rng: random.Random | None = None) -> Iterator[list[int]]:
    """Yield random orders of `count` sides, each followed by its reverse, so that a drift favours nobody."""
    rng = rng or random.Random()
    while True:
        order = rng.sample(range(count), count)
        yield order
        yield order[::-1]


@contextlib.contextmanager
def started(
    subjects: Sequence[Subject], settings: Settings, order: Sequence[int], profile: bool = False
) -> Iterator[list[Worker]]:
    """Start a worker for each subject, one at a time in `order`, and take its first pass."""
    with contextlib.ExitStack() as stack:
        workers = {}
        for index in order:
            workers[index] = Worker(subjects[index], settings, profile, stack)
            workers[index].first_pass()
            workers[index].settle()
        yield [workers[index] for index in range(len(subjects))]


def warm_up(worker: Worker) -> float:
    """Run the warm-up passes, and return the milliseconds of the quickest pass so far."""
    wanted = worker.settings.warmup
    times: list[float] = []
    if worker.is_command:
        return math.inf
    while len(times) < (_WARMUP_PASSES if wanted is None else wanted):
        times.append(sum(worker.ask("sample", passes=1)[0]))
        if wanted is None and sum(times) > _WARMUP_MS:
            break
    worker.settle()
    return float(min(sum(worker.samples.first_ms), *times, math.inf))


def take_turns(
    workers: Sequence[Worker], seconds: float, runs: int | None, most_in_a_turn: int | None = None, patience: float = 0
) -> None:
    """Sample every worker until it has `runs` passes or `seconds` are over, after two rounds at least.

    Slow passes get up to `patience` seconds to reach a number of rounds whose median can shrug off a disturbed one.
    """
    slowest = max(max(warm_up(worker) for worker in workers), 1e-6)
    passes = max(1, min(round(_TURN_MS / slowest), most_in_a_turn or _MOST_PASSES_IN_A_TURN, (runs or 10**9) // 4))
    # The other side has emptied the caches. A long pass refills them itself, at no cost that shows.
    untimed = int(len(workers) > 1 and slowest < 4 * _TURN_MS)
    start, reported = time.monotonic(), 0.0
    for rounds, order in enumerate(balanced_orders(len(workers)), 1):
        taken = min(sum(map(len, worker.samples.turns)) for worker in workers)
        for worker in (workers[index] for index in order):
            turn = worker.ask("sample", passes=min(passes, runs - taken) if runs else passes, untimed=untimed)
            worker.samples.turns.append(turn)
            if not worker.is_command:
                reported += sum(map(sum, turn)) / 1e3  # ahead of the wall only under an adapter's own clock
            if len(workers) > 1:
                worker.settle()
        if runs and min(sum(map(len, worker.samples.turns)) for worker in workers) >= runs:
            break
        if rounds % 2 == 0 and max(time.monotonic() - start, reported) >= max(
            seconds, patience * (rounds < _STEADY_ROUNDS)
        ):
            break
    for worker in workers:
        worker.samples.phases["steady"] = worker.phase(worker.samples.figure("latency"))


def record(workers: Sequence[Worker], sides: Sequence[Side]) -> None:
    """Add what the workers measured to their sides."""
    for worker, side in zip(workers, sides):
        side.shapes, side.details = worker.shapes, side.details or worker.ask("describe")
        side.processes.append(worker.samples)
