"""Counts the false alarms and the finds of `cliffless compare` on this machine, with ONNX Runtime on MobileNetV2."""

import argparse
import time
from collections import Counter
from pathlib import Path

from cliffless.measure.analysis.compare import compare
from cliffless.measure.engines.engine import parse_engine
from cliffless.measure.engines.subject import Subject
from cliffless.measure.settings import FinderSettings

PLANTED = Path(__file__).with_name("planted_adapter.py")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--same", type=int, default=40, help="comparisons of the engine with itself")
    parser.add_argument("--planted", type=int, default=10, help="comparisons with a planted slowdown of 10%%")
    parser.add_argument("--threads", type=int, default=1)
    arguments, verdicts = parser.parse_args(), Counter()
    cases = [("same", "onnxruntime", "onnxruntime")] * arguments.same
    cases += [("planted", str(PLANTED), f"{PLANTED},extra=0.1")] * arguments.planted
    for case, *engines in cases:
        start = time.monotonic()
        old, new = (Subject(parse_engine(engine), "zoo:mobilenetv2") for engine in engines)
        result = compare(old, new, FinderSettings(threads=arguments.threads))
        verdicts[case, result.verdict] += 1
        pairs, seconds = len(result.sides[0].processes), time.monotonic() - start
        print(f"{case:8}{result.verdict:13}{result.estimate}  {pairs} pairs  {seconds:.1f} s", flush=True)
    for (case, verdict), count in sorted(verdicts.items()):
        print(f"{case}: {count} {verdict}")


if __name__ == "__main__":
    main()
