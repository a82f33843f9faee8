"""Many calls from many threads, over random sizes and several models, with sessions reopened and forks on the way.

Every feed's result is first checked against ONNX Runtime, and must then repeat bit for bit. Exits 1 on a wrong
result, or if memory, mappings, open files or threads grow between the middle of the run and its end.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx.parser

import cliffless
from cliffless import zoo

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
STAGES, FEEDS, REOPEN_EVERY, FORK_EVERY = 10, 60, 200, 500
SMALL_MODELS = {
    "convolutions": """(float[N, 8, H, W] x) => (float[?, ?, ?, ?] y) {
        a = Conv<pads=[1,1,1,1]>(x, w_32_8_3_3)  b = Relu(a)  c = Conv<pads=[1,1,1,1], group=32>(b, w_32_1_3_3)
        d = Conv(c, w_8_32_1_1)  y = Add(d, x)
    }""",
    "attention": """(float[N, T, 64] x) => (float[?, ?, ?] y) {
        q = MatMul(x, w_64_64)  k = Transpose<perm=[0,2,1]>(x)  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, x)
    }""",
    "host step": "(float[N, M] x) => (int64[?] y) { r = Sign(x)  values, firsts, y = Unique(r) }",
    "loop": """(float[T, 16] x) => (float[?, 16] y) {
        last, y = Scan<num_scan_inputs=1, body = step (float[16] s, float[16] row) => (float[16] t, float[16] u) {
            a = Add(s, row)  t = Tanh(a)  u = Neg(t)
        }>(w_16, x)
    }""",
}


class Usage(NamedTuple):
    megabytes: float
    mappings: int
    files: int
    threads: int


def usage() -> Usage:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return Usage(
        pages * os.sysconf("SC_PAGE_SIZE") / 2**20,
        Path("/proc/self/maps").read_text().count("\n"),
        len(os.listdir("/proc/self/fd")),
        len(os.listdir("/proc/self/task")),
    )


def write_model(text: str, file: Path, rng: np.random.Generator) -> Path:
    """A weight's name gives its shape."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> main {text}')
    for name in sorted({name for node in model.graph.node for name in node.input if name.startswith("w_")}):
        weights = rng.standard_normal([int(size) for size in name.split("_")[1:]], np.float32) / 8
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, file)
    return file


class Subject:
    """A model, its current session, and feeds with their known results."""

    def __init__(self, file: Path, feeds: list[np.ndarray]):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        oracle = onnxruntime.InferenceSession(file, options)
        self.file, self.session = file, cliffless.InferenceSession(file)
        self.feeds = [{self.session.get_inputs()[0].name: x} for x in feeds]
        self.results = [self.session.run(None, feed) for feed in self.feeds]
        for feed, results in zip(self.feeds, self.results):
            for ours, theirs in zip(results, oracle.run(None, feed), strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=5e-4 * np.abs(theirs).max(initial=0))

    def is_right(self, rng: random.Random) -> bool:
        index = rng.randrange(len(self.feeds))
        return all(map(np.array_equal, self.session.run(None, self.feeds[index]), self.results[index]))

    def reopen(self) -> None:
        """Other threads may be in the middle of a call on the session that this drops."""
        with cliffless.InferenceSession(self.file) as brief:
            brief.run(None, self.feeds[0])
        self.session = cliffless.InferenceSession(self.file)


def make_subjects(folder: Path, *, with_network: bool) -> list[Subject]:
    rng, subjects = np.random.default_rng(0), []
    for name, text in SMALL_MODELS.items():
        file = write_model(text, folder / f"{name}.onnx", rng)
        axes = cliffless.InferenceSession(file).get_inputs()[0].shape
        shapes = [
            [a if isinstance(a, int) else rng.integers(1, 4 if a == "N" else 48) for a in axes] for _ in range(FEEDS)
        ]
        subjects += [Subject(file, [rng.standard_normal(shape, np.float32) for shape in shapes])] * 25
    if with_network:  # one call in a hundred, as each takes as long as a hundred of the others
        images = [rng.integers(0, 256, (1, 3, *32 * rng.integers(1, 4, 2)), np.uint8) for _ in range(12)]
        subjects.append(Subject(zoo.path("yolov7-face"), images))
    return subjects


def call(subjects: list[Subject], seed: int, calls: int) -> tuple[int, int, int]:
    """Returns the counts of wrong results, reopenings and forks."""
    rng, wrong, reopened, forks = random.Random(seed), 0, 0, 0
    for _ in range(calls):
        subject = rng.choice(subjects)
        wrong += not subject.is_right(rng)
        if rng.randrange(REOPEN_EVERY) == 0:
            subject.reopen()
            reopened += 1
        if rng.randrange(FORK_EVERY) == 0:
            if not (child := os.fork()):
                right = False
                try:
                    right = subject.is_right(rng)
                    subject.reopen()
                    right &= subject.is_right(rng)
                finally:
                    os._exit(not right)
            wrong += os.waitpid(child, 0)[1] != 0
            forks += 1
    return wrong, reopened, forks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--small", action="store_true", help="leave out YOLOv7-face")
    args = parser.parse_args()
    share, totals, history = -(-args.calls // (STAGES * args.threads)), np.zeros(3, int), []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.threads) as pool:
        subjects, began = make_subjects(Path(folder), with_network=not args.small), time.monotonic()
        for stage in range(STAGES):
            seeds = range(stage * args.threads, (stage + 1) * args.threads)
            totals += np.sum(list(pool.map(lambda seed: call(subjects, seed, share), seeds)), axis=0)
            # A session keeps an arena for each call that it has had at once, so each stage ends on fresh ones.
            for subject in set(subjects):
                subject.reopen()
            history.append(now := usage())
            progress = f"{(stage + 1) * share * args.threads:7} calls {time.monotonic() - began:5.0f} s"
            print(progress, "{:6.1f} MB {:4} mappings {:3} files {:3} threads".format(*now), flush=True)
    print("{} wrong results, {} reopenings, {} forks".format(*totals))
    allowance = Usage(megabytes=10, mappings=20, files=0, threads=0)
    middle = np.max(history[: STAGES // 2], axis=0)
    growing = [
        name for name, *values in zip(Usage._fields, history[-1], middle, allowance) if values[0] > sum(values[1:])
    ]
    if totals[0] or growing:
        sys.exit(f"failed; still growing: {', '.join(growing) or 'nothing'}")


if __name__ == "__main__":
    main()
