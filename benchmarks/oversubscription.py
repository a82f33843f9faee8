"""Total calls a second on MobileNetV2 when more and more processes each use every core."""

import importlib
import multiprocessing
import os
import time
from statistics import median

import numpy as np

from cliffless import zoo

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ENGINES = ("cliffless", "onnxruntime")
CORES, SECONDS, ROUNDS = len(os.sched_getaffinity(0)), 1.0, 5


def serve(engine: str, pipe) -> None:
    module = importlib.import_module(engine)
    options = module.SessionOptions()
    options.intra_op_num_threads = CORES
    session = module.InferenceSession(zoo.path("mobilenetv2"), options)
    feed = {"input": np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}
    pipe.send(0)
    while pipe.recv():
        calls, began = 0, time.monotonic()
        while time.monotonic() - began < SECONDS:
            session.run(None, feed)
            calls += 1
        pipe.send(calls / (time.monotonic() - began))


def throughput(pipes) -> float:
    time.sleep(0.1)  # the last engine's threads stop spinning
    for pipe in pipes:
        pipe.send(True)
    return sum(pipe.recv() for pipe in pipes)


def main() -> None:
    context, pipes = multiprocessing.get_context("spawn"), {engine: [] for engine in ENGINES}
    for engine in ENGINES * 2 * CORES:
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(engine, theirs), daemon=True).start()
        theirs.close()
        ours.recv()
        pipes[engine].append(ours)
    cases = [(count, engine) for count in (1, CORES, 2 * CORES) for engine in ENGINES]
    rounds = [[throughput(pipes[engine][:count]) for count, engine in cases] for _ in range(ROUNDS)]
    for (count, engine), samples in zip(cases, zip(*rounds)):
        print(f"{count:3} processes of {CORES} threads  {engine:12} {median(samples):7.1f} calls a second")


if __name__ == "__main__":
    main()
