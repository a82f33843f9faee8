"""The loop that every fuzzer shares: `python -m tests.fuzz.NAME FIRST COUNT`.

A case follows from its number. It may end in a result or in a cliffless error; any other exception, a crash,
or a load that does not finish is a fault. Cases run in a child process, under caps on memory and CPU time.
"""

import collections
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings

import cliffless

CPU_SECONDS = 10
MEMORY_BYTES = 4 * 2**30
CASES_IN_A_PROCESS = 5000
LOADING, RUNNING, ASKING_A_PEER = PHASES = "loading", "running", "asking a peer"


def outcome_of(attempt, number, enter):
    try:
        return attempt(number, enter) or "ran"
    except cliffless.CliffError:
        return "refused"
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        text = ascii(" ".join(str(error).split())[:200])
        return f"fault: {type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}: {text}"


def work(numbers, attempt, pipe):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    for number in numbers:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        pipe.send((number, LOADING))
        pipe.send((number, outcome_of(attempt, number, lambda phase, number=number: pipe.send((number, phase)))))


def fuzz(numbers, attempt):
    """Yields each case's number and outcome. "busy" is a run that was still at work, as an endless loop may be."""
    processes = multiprocessing.get_context("fork")
    while numbers:
        ours, theirs = processes.Pipe(duplex=False)
        child = processes.Process(target=work, args=(numbers[:CASES_IN_A_PROCESS], attempt, theirs))
        child.start()
        theirs.close()
        try:
            while True:
                number, state = ours.recv()
                if state not in PHASES:
                    yield number, state
        except EOFError:
            child.join()
        if (state, child.exitcode) == (RUNNING, -signal.SIGPROF):
            yield number, "busy"
        elif child.exitcode:
            yield number, f"{'peer' if state == ASKING_A_PEER else 'fault'}: exit code {child.exitcode} while {state}"
        numbers = numbers[numbers.index(number) + 1 :]


def main(attempt):
    """`attempt(number, enter)` tries a case in a scratch folder, and calls `enter` with each phase after loading.

    It returns None or the name of an outcome. An outcome that goes on after a colon is printed.
    """
    first, count = map(int, sys.argv[1:])
    totals = collections.Counter()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(CLIFFLESS_CACHE=folder, CLIFFLESS_NO_CACHE="1", CLIFFLESS_MEMORY_LIMIT=str(2**27))
        os.chdir(folder)
        for number, outcome in fuzz(range(first, first + count), attempt):
            totals[outcome.partition(":")[0]] += 1
            if ":" in outcome or outcome == "busy":
                print(number, outcome, flush=True)
    print(dict(totals))
    return int("fault" in totals)
