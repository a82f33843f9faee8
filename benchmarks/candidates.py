"""Times every kernel that could run each layer, and flags a choice that trails the best by over 10%.

The whole network is compiled once for each algorithm and each register tile, which it then takes wherever it
can. The variants run in turns, so each layer is timed with its caches as the real network leaves them.
"""

import argparse
import sys
import time
from collections import defaultdict
from dataclasses import replace

import numpy as np

from cliffless.compiler.pipeline import compile_model
from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import host_target
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request
from cliffless.measure.engines.engine import parse_engine
from cliffless.measure.engines.subject import Subject
from cliffless.runtime.executor import Executor, Trace

MARGIN = 1.10
SMALLEST_SHARE = 0.002  # of the whole run; shorter layers are all noise


class Variant:
    """The network with one algorithm, or one tile, preferred."""

    def __init__(self, model, threads, algorithm=None, tile=None):
        self.offered, self.layer_of, self.names, self.samples = set(), [], [], []

        def choose(task):
            if tile:
                task.target = replace(task.target, tiles=(tile,))
            candidates = [candidate for _, candidate in task.candidates()]
            self.offered |= {candidate.name for candidate in candidates[1:]}
            task.emit(next((candidate for candidate in candidates if candidate.name == algorithm), None))
            self.layer_of += [len(self.names)] * len(task.steps)
            self.names.append("+".join(step.kernel for step in task.steps))

        self.program = compile_model(model, CpuBackend(host_target()), choose=choose).program
        self.executor = Executor(self.program, threads)

    def sample(self, arrays):
        trace, times = Trace([], []), np.zeros(len(self.names))
        self.executor.run(arrays, [], trace=trace)
        for step, start, end in trace.spans:
            times[self.layer_of[step]] += (end - start) / 1e3
        self.samples.append(times)


def report(name, shapes, threads, seconds):
    """Prints the layers that trail, and returns how many do."""
    subject = Subject(parse_engine("cliffless"), name, shapes)
    feed = subject.settle_feeds()[0]
    hints = {name: array.shape for name, array in feed.items()}
    model = read_model(subject.path.read_bytes(), Request(subject.path, shape_hints=hints))
    chosen = Variant(model, threads)
    if len(chosen.layer_of) != len(chosen.program.steps):
        sys.exit(f"{name} has host steps, which this benchmark does not time")
    variants = [chosen, *(Variant(model, threads, algorithm) for algorithm in sorted(chosen.offered))]
    variants += [Variant(model, threads, tile=tile) for tile in host_target().tiles]
    end = time.monotonic() + seconds
    while time.monotonic() < end or len(chosen.samples) < 5:
        for variant in variants:
            variant.sample([feed[port.name] for port in model.inputs])
    total, trailing = np.median(chosen.samples, axis=0).sum(), 0
    for layer, kernel in enumerate(chosen.names):
        samples = defaultdict(list)
        for variant in variants:
            samples[variant.names[layer]].append(np.percentile([times[layer] for times in variant.samples], 25))
        times = {candidate: np.median(each) for candidate, each in samples.items()}
        best = min(times, key=times.get)
        if times[kernel] > max(MARGIN * times[best], SMALLEST_SHARE * total):
            step, trailing = chosen.program.steps[chosen.layer_of.index(layer)], trailing + 1
            print(f"  {step['nodes'][0][0]}: {kernel} takes {times[kernel]:.0f} us, {best} {times[best]:.0f} us")
    print(f"{name}: {trailing} of {len(chosen.names)} layers trail the best of {len(variants)} variants by over 10%")
    return trailing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["zoo:mobilenetv2", "zoo:resnet50", "zoo:yolov7-face"])
    parser.add_argument("--shape", action="append", default=[])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()
    sys.exit(sum(report(name, arguments.shape, arguments.threads, arguments.seconds) for name in arguments.models) > 0)


if __name__ == "__main__":
    main()
