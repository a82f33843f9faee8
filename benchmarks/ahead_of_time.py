"""Times one model in this process, from a .cliff file and through its C library, at sizes that it never saw.

python benchmarks/ahead_of_time.py MODEL 1,3,480,640 1,3,256,352
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import cliffless

ROUNDS = 101


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * 8),
    )


def tensors(arrays):
    return (Tensor * len(arrays))(*(Tensor(a.ctypes.data, a.nbytes, a.ndim, a.shape) for a in arrays))


def seconds(call) -> float:
    time.sleep(0.002)  # the other pool's workers go to sleep
    call()
    return timeit.timeit(call, number=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model with one float32 input")
    parser.add_argument("shapes", nargs="+", type=lambda text: tuple(map(int, text.split(","))))
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    options = cliffless.SessionOptions()
    options.intra_op_num_threads = args.threads
    with tempfile.TemporaryDirectory() as folder:
        stored, shared = Path(folder, "model.cliff"), Path(folder, "libmodel.so")
        for arguments in ["-o", stored], ["--emit", "library", "-o", shared]:
            subprocess.run([sys.executable, "-m", "cliffless", "compile", args.model, *arguments], check=True)
        sessions = [cliffless.InferenceSession(source, options) for source in (args.model, stored)]
        library = ctypes.CDLL(shared)
    library.model_create.restype = ctypes.c_void_p
    handle = ctypes.c_void_p(library.model_create(args.threads))
    for shape in args.shapes:
        x = np.random.default_rng(0).random(shape, np.float32)
        calls = [partial(session.run, None, {session.get_inputs()[0].name: x}) for session in sessions]
        outputs = [np.zeros_like(array) for array in calls[0]()]
        calls.append(partial(library.model_run, handle, tensors([x]), tensors(outputs)))
        if calls[2]() or not all(map(np.array_equal, outputs + calls[1](), calls[0]() * 2)):
            sys.exit("the results differ")
        rounds = [list(map(seconds, calls)) for _ in range(ROUNDS)]
        stored_ratio, c_ratio = (median(times[side] / times[0] for times in rounds) for side in (1, 2))
        base = median(times[0] for times in rounds) * 1e3
        print(f"{shape}: {base:.2f} ms in process; .cliff takes {stored_ratio:.3f} of that, C {c_ratio:.3f}")


if __name__ == "__main__":
    main()
