"""Times single layers at random sizes beside ONNX Runtime, to find the sizes at which cliffless falls behind.

Each case runs on one thread. Its ratio is the least CPU time of cliffless over that of ONNX Runtime, with 20
microseconds added to both, so that a tiny layer does not measure the call. Two cases in three declare free axes.
Exits 1 if a result is wrong, or a case takes over twice the time.
"""

import argparse
import importlib
import os
import pkgutil
import statistics
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import cliffless
from benchmarks import survey
from benchmarks.survey.cases import FAMILIES, Case

CLIFF = 1.25
WORST = 2.0
ALLOWANCE_SECONDS = 20e-6


def open_session(engine, model):
    options = engine.SessionOptions()
    options.intra_op_num_threads = 1
    return engine.InferenceSession(model, options, ["CPUExecutionProvider"])


def largest_error(results, expected):
    """As a share of the largest expected value."""
    errors = [0.0]
    for result, reference in zip(results, expected, strict=True):
        if result.shape != reference.shape:
            return np.inf
        differs = (result != reference) & ((result == result) | (reference == reference))  # a NaN agrees with a NaN
        if differs.any():
            gap = np.abs(result[differs].astype(float) - reference[differs].astype(float)).max()
            errors.append(gap / np.abs(reference[np.isfinite(reference)].astype(float)).max(initial=1e-30))
    return np.max(errors)


def least_seconds(sessions, feed, budget):
    """The sessions take turns, so that both meet the same noise."""
    rounds = []
    end = time.thread_time() + budget
    while len(rounds) < 3 or time.thread_time() < end:
        stamps = [time.thread_time()]
        for session in sessions:
            session.run(None, feed)
            stamps.append(time.thread_time())
        rounds.append(np.diff(stamps))
    return np.min(rounds, axis=0)


def measure(name, seed, number, arguments):
    """Returns the case's ratio, and whether its result is wrong."""
    case = Case(name, seed, number)
    FAMILIES[name](case)
    is_free = arguments.twin or number % 3 > 0
    baseline = (cliffless, case.model(False)) if arguments.twin else (onnxruntime, case.model(is_free))
    sessions = [open_session(cliffless, case.model(is_free)), open_session(*baseline)]
    error = largest_error(*(session.run(None, case.feed) for session in sessions))
    for budget in (0.03, 0.3):  # a cliff is timed again before it counts
        ours, theirs = least_seconds(sessions, case.feed, budget)
        ratio = (ours + ALLOWANCE_SECONDS) / (theirs + ALLOWANCE_SECONDS)
        if ratio <= CLIFF:
            break
    is_wrong = not error <= case.tolerance
    if is_wrong or ratio > CLIFF or arguments.case is not None:
        times = f"{ours * 1e3:.3f} against {theirs * 1e3:.3f} ms"
        axes = "free" if is_free else "fixed"
        print(f"  {ratio:5.2f} case {number}, {axes}, {times}, error {error:.0e}: {', '.join(case.description)}")
    return ratio, is_wrong


def summary(ratios):
    cliffs = sum(ratio > CLIFF for ratio in ratios)
    mean = statistics.geometric_mean(ratios)
    return f"geometric mean {mean:.2f}, worst {max(ratios):.2f}, {cliffs} of {len(ratios)} over {CLIFF}"


def main():
    for module in pkgutil.iter_modules(survey.__path__):
        if module.name != "__main__":
            importlib.import_module(f"{survey.__name__}.{module.name}")
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=12, help="the cases of each family")
    parser.add_argument("--case", type=int, help="run only the case of this number")
    parser.add_argument("--twin", action="store_true", help="time free axes over fixed ones, both on cliffless")
    arguments = parser.parse_args()
    if unknown := set(arguments.families) - set(FAMILIES):
        parser.error(f"there is no family called {', '.join(sorted(unknown))}")
    onnxruntime.set_default_logger_severity(3)
    numbers = range(arguments.count) if arguments.case is None else [arguments.case]
    all_ratios = []
    wrong = 0
    for name in arguments.families or FAMILIES:
        ratios, faults = zip(*(measure(name, arguments.seed, number, arguments) for number in numbers), strict=True)
        print(f"{name}: {summary(ratios)}", flush=True)
        all_ratios += ratios
        wrong += sum(faults)
    print(f"In all: {summary(all_ratios)}, {wrong} wrong")
    sys.exit(wrong > 0 or max(all_ratios) > WORST)


if __name__ == "__main__":
    main()
