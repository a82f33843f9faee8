"""Loads mutated models, and runs what loads.

A case follows from its number. It may end in a result or in a cliffless error; any other exception, a crash,
or a load that does not finish is a fault. Cases run in a child process, under caps on memory and CPU time.
"""

import collections
import multiprocessing
import os
import resource
import signal
import sys
import traceback
import warnings

import numpy as np

import cliffless

CPU_SECONDS = 10
MEMORY_BYTES = 4 * 2**30


def try_case(data, feeds, report):
    try:
        session = cliffless.InferenceSession(data)
        report("running")
        for port in session.get_inputs():
            dtype = {"tensor(float)": "float32", "tensor(double)": "float64"}.get(port.type, port.type[7:-1])
            if (
                isinstance(feeds.get(port.name), np.ndarray)
                and dtype in np.sctypeDict
                and feeds[port.name].dtype != object
            ):
                feeds[port.name] = feeds[port.name].astype(dtype)
        session.run(None, {port.name: feeds.get(port.name) for port in session.get_inputs()})
    except cliffless.CliffError:
        return "refused"
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return f"fault: {type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}: {str(error)[:100]}"
    return "ran"


def work(numbers, mutated, pipe):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    for number in numbers:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        pipe.send((number, "loading"))
        outcome = try_case(*mutated(number), lambda phase, number=number: pipe.send((number, phase)))
        pipe.send((number, outcome))


def fuzz(numbers, mutated):
    """Yields each case's number and outcome. "busy" is a run that was still at work, as an endless loop may be."""
    os.environ.update(CLIFFLESS_NO_CACHE="1", CLIFFLESS_MEMORY_LIMIT=str(2**27))
    warnings.simplefilter("ignore")
    processes = multiprocessing.get_context("fork")
    while numbers:
        ours, theirs = processes.Pipe(duplex=False)
        child = processes.Process(target=work, args=(numbers[:2000], mutated, theirs))
        child.start()
        theirs.close()
        try:
            while True:
                number, state = ours.recv()
                if state not in ("loading", "running"):
                    yield number, state
        except EOFError:
            child.join()
        if child.exitcode:
            is_busy = (state, child.exitcode) == ("running", -signal.SIGPROF)
            yield number, "busy" if is_busy else f"fault: exit code {child.exitcode} while {state}"
        numbers = numbers[numbers.index(number) + 1 :]


def main(starting_points, mutated):
    """`mutated(number, starting_points())` gives a case's bytes and its feeds."""
    first, count = map(int, sys.argv[1:])
    totals, points = collections.Counter(), starting_points()
    for number, outcome in fuzz(range(first, first + count), lambda number: mutated(number, points)):
        totals[outcome.partition(":")[0]] += 1
        if outcome not in ("ran", "refused"):
            print(number, outcome, flush=True)
    print(dict(totals))
    return int("fault" in totals)
