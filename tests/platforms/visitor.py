"""Runs on the platform under test, in a folder of models. It saves their outputs, and prints what else it saw."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

import cliffless
from cliffless.runtime import abi, pool

ASLEEP = abi.POOL_HEADER_WORDS + 2  # the first worker's flag


def open_and_run(name, **fields):
    options = cliffless.SessionOptions()
    for field, value in {"intra_op_num_threads": 2, **fields}.items():
        setattr(options, field, value)
    session = cliffless.InferenceSession(os.path.abspath(name), options)
    with np.load(f"{name}.in.npz") as feed:
        np.savez(f"{name}.out.npz", *session.run(None, dict(feed)))
    return session


def error_of(action):
    try:
        action()
    except cliffless.CliffError as error:
        return str(error)
    return None


def worker_falls_asleep():
    """A call clears the flag, and only a worker that was woken sets it again."""
    (workers,) = pool._pools.values()
    deadline = time.monotonic() + 60
    while not workers._words[ASLEEP] and time.monotonic() < deadline:
        time.sleep(0.01)
    return bool(workers._words[ASLEEP])


def main():
    sessions = {name: open_and_run(name) for name in sys.argv[1:]}
    seen = {"used the compiler": "llvmlite" in sys.modules, "sleeps": worker_falls_asleep()}
    profiled = open_and_run("network.onnx", enable_profiling=True)
    seen["wakes"] = worker_falls_asleep()
    seen["profile"] = json.loads(Path(profiled.end_profiling()).read_text())
    seen["bad input"] = error_of(lambda: sessions["doubles.onnx"].run(None, {"x": np.ones(3), "y": np.ones(2)}))
    seen["foreign file"] = error_of(lambda: cliffless.InferenceSession("foreign.cliff"))
    seen["system"] = pool.system.NAME
    print(json.dumps(seen))


main()
