"""How much longer one thread takes on about ten times the input, in cliffless and in ONNX Runtime.

python benchmarks/scaling.py model.onnx 1,3,320,320 1,3,1024,992 10,3,320,320
"""

import argparse
import os
import time
from statistics import median

import numpy as np

import cliffless
from cliffless import zoo

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def seconds(session, array, calls):
    """The median of some calls, after one that fills the caches as far as they can be."""
    feed, times = {session.get_inputs()[0].name: array}, []
    for _ in range(calls + 1):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return median(times[1:])


def main():
    import onnxruntime

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a file with one input, or zoo:NAME")
    parser.add_argument("shapes", nargs="+", type=lambda text: tuple(map(int, text.split(","))), help="the least first")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    path = zoo.path(arguments.model[4:]) if arguments.model.startswith("zoo:") else arguments.model
    small, *larger = (np.random.default_rng(0).random(shape).astype(arguments.dtype) for shape in arguments.shapes)
    for engine in (cliffless, onnxruntime):
        options = engine.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = engine.InferenceSession(path, options)
        for array in larger:
            ratios = [seconds(session, array, 1) / seconds(session, small, 5) for _ in range(arguments.rounds)]
            tenfold = median(ratios) * 10 * small.size / array.size
            print(f"{engine.__name__} at {array.shape}: {tenfold:.1f} times as long for 10 times the elements")


if __name__ == "__main__":
    main()
