"""Seconds that a whole process takes to open a model with an empty cache, beside another checkout's.

    python benchmarks/first_load.py [MODEL...] [--against OTHER/.venv/bin/python] [--rounds 3]

A model is a file or the name of a built-in network. The two Pythons take turns, and each figure is a median.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from statistics import geometric_mean, median

from cliffless import zoo

OPEN = "import sys, cliffless; cliffless.InferenceSession(sys.argv[1])"


def first_load_seconds(python: str, model: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        began = time.perf_counter()
        subprocess.run([python, "-c", OPEN, model], env=os.environ | {"CLIFFLESS_CACHE": cache}, check=True)
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=["mobilenetv2", "resnet50"], metavar="MODEL")
    parser.add_argument("--against", metavar="PYTHON", help="an interpreter that has another release of cliffless")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    pythons = [sys.executable, arguments.against] if arguments.against else [sys.executable]
    ratios = []
    for name in arguments.models:
        model = name if os.path.exists(name) else str(zoo.path(name))
        rounds = [[first_load_seconds(python, model) for python in pythons] for _ in range(arguments.rounds)]
        ours, *others = map(median, zip(*rounds))
        line = f"{os.path.basename(name):32}{ours:6.2f} s"
        for theirs in others:
            ratios.append(ours / theirs)
            line += f" against{theirs:6.2f} s{ratios[-1]:7.2f}"
        print(line, flush=True)
    if ratios:
        print(f"geometric mean of the ratios: {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
