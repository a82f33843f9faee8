"""Lets fresh workers take short turns on the same CPUs, in balanced random order."""

import contextlib
import math
import random
import time
from collections.abc import Iterator, Sequence

from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.workers import Worker
from cliffless.measure.records import Side
from cliffless.measure.settings import FinderSettings

_TURN_MS = 20
_MOST_PASSES_IN_A_TURN = 100
_STEADY_ROUNDS = 8
_WARMUP_PASSES = 3
_WARMUP_MS = 300


def balanced_orders(count: int, rng: random.Random | None = None) -> Iterator[list[int]]:
    """Yield random orders of `count` sides, each followed by its reverse, so that a drift favours nobody."""
    rng = rng or random.Random()
    while True:
        order = rng.sample(range(count), count)
        yield order
        yield order[::-1]


@contextlib.contextmanager
def started(
    subjects: Sequence[Subject], settings: FinderSettings, order: Sequence[int], profile: bool = False
) -> Iterator[list[Worker]]:
    """Start a worker for each subject, one at a time in `order`, and take its first pass."""
    with contextlib.ExitStack() as stack:
        workers = {}
        for index in order:
            workers[index] = Worker(subjects[index], settings, profile, stack)
            workers[index].first_pass()
            workers[index].settle()
        yield [workers[index] for index in range(len(subjects))]


def take_turns(
    workers: Sequence[Worker], seconds: float, runs: int | None, most_in_a_turn: int | None = None, patience: float = 0
) -> None:
    """Sample every worker until it has `runs` passes or `seconds` are over, after two rounds at least.

    In a round each worker has one turn. Slow passes get up to `patience` seconds to reach enough rounds
    that one disturbed round cannot move their median.
    """
    slowest_ms = max(_warm_up(worker) for worker in workers)
    passes = _passes_in_a_turn(slowest_ms, runs, most_in_a_turn)
    # The other side has emptied the caches. A long pass refills them itself, at no cost that shows.
    untimed = 1 if len(workers) > 1 and slowest_ms < 4 * _TURN_MS else 0
    start = time.monotonic()
    reported_seconds = 0.0  # ahead of the wall clock only under an adapter's own clock
    for rounds, order in enumerate(balanced_orders(len(workers)), 1):
        wanted = min(passes, runs - _fewest_passes(workers)) if runs else passes
        reported_seconds += _take_round([workers[index] for index in order], wanted, untimed)
        if runs and _fewest_passes(workers) >= runs:
            break
        elapsed = max(time.monotonic() - start, reported_seconds)
        allowed = max(seconds, patience) if rounds < _STEADY_ROUNDS else seconds
        is_balanced = rounds % 2 == 0
        if is_balanced and elapsed >= allowed:
            break
    for worker in workers:
        worker.samples.phases["steady"] = worker.phase(worker.samples.figure("latency"))


def record(workers: Sequence[Worker], sides: Sequence[Side]) -> None:
    """Add what the workers measured to their sides."""
    for worker, side in zip(workers, sides):
        side.shapes = worker.shapes
        side.details = side.details or worker.ask("describe")
        side.processes.append(worker.samples)


def _warm_up(worker: Worker) -> float:
    """Run the warm-up passes, and return the milliseconds of the quickest pass so far."""
    if worker.is_command:
        return math.inf
    wanted = worker.settings.warmup
    times: list[float] = []
    while len(times) < (_WARMUP_PASSES if wanted is None else wanted):
        [one_pass] = worker.sample(1)
        times.append(sum(one_pass))
        if wanted is None and sum(times) > _WARMUP_MS:
            break
    worker.samples.waits.clear()
    worker.settle()
    return min([sum(worker.samples.first_ms), *times])


def _passes_in_a_turn(pass_ms: float, runs: int | None, most: int | None) -> int:
    passes = round(_TURN_MS / max(pass_ms, 1e-6))
    passes = min(passes, most or _MOST_PASSES_IN_A_TURN)
    if runs:
        passes = min(passes, runs // 4)  # so that even a few runs are spread over several turns
    return max(passes, 1)


def _take_round(workers: Sequence[Worker], passes: int, untimed: int) -> float:
    """Give each worker one turn, and return the seconds that adapters say their passes took."""
    seconds = 0.0
    for worker in workers:
        turn = worker.sample(passes, untimed)
        worker.samples.turns.append(turn)
        if not worker.is_command:
            seconds += sum(map(sum, turn)) / 1e3
        if len(workers) > 1:
            worker.settle()
    return seconds


def _fewest_passes(workers: Sequence[Worker]) -> int:
    return min(worker.samples.pass_count for worker in workers)
