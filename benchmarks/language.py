"""Times 4-bit language models beside ONNX Runtime, and rewrites their table in the docs."""

import argparse
import datetime
import importlib
import itertools
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
ENGINES = ("cliffless", "onnxruntime")
SHORT, LONG = 32, 512  # tokens in a prompt
TOKENS = 16  # made after each prompt
REST_SECONDS = 0.1  # for the other engine's threads to stop spinning
HEADINGS = {
    "token": f"Token after {SHORT}, ms",
    "late token": f"Token after {LONG}, ms",
    "short prompt": f"Prompt of {SHORT}, ms",
    "long prompt": f"Prompt of {LONG}, ms",
    "start": "Cached start, ms",
    "memory": "Peak memory, MB",
}

_session = None  # of a worker process


def milliseconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return 1e3 * (time.perf_counter() - start)


def conversation():
    """A function that takes the next tokens. Each call is fed the cache that the last one returned."""
    pasts = [port for port in _session.get_inputs() if port.name.startswith("past")]
    cache = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in pasts}

    def take(tokens):
        length = cache[pasts[0].name].shape[2] + len(tokens)
        feed = {"input_ids": np.array([tokens], np.int64), "attention_mask": np.ones((1, length), np.int64)}
        _, *presents = _session.run(None, feed | cache)
        cache.update(zip(cache, presents))

    return take


def start(engine, model, threads):
    """In a fresh worker: the time from the import to the first token, and the peak memory after some more."""
    global _session
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    began = time.perf_counter()
    module = importlib.import_module(engine)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    _session = module.InferenceSession(str(model), options)
    take = conversation()
    take(list(range(8)))
    elapsed = time.perf_counter() - began
    for token in range(TOKENS):
        take([token])
    peak_kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return {"start": 1e3 * elapsed, "memory": peak_kilobytes / 1024}


def talk():
    figures = {}
    for length, prompt, token in (SHORT, "short prompt", "token"), (LONG, "long prompt", "late token"):
        take = conversation()
        figures[prompt] = milliseconds(take, list(range(length)))
        figures[token] = statistics.median(milliseconds(take, [each]) for each in range(TOKENS))
    return figures


def worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def turn(model, threads):
    """The figures of each engine, from fresh processes."""
    figures = []
    with ExitStack() as stack:
        workers = [stack.enter_context(worker()) for _ in ENGINES]
        for engine, process in zip(ENGINES, workers):
            figures.append(process.submit(start, engine, model, threads).result())
            time.sleep(REST_SECONDS)
        for own, process in zip(figures, workers):
            own |= process.submit(talk).result()
            time.sleep(REST_SECONDS)
    return figures


def reading_milliseconds(byte_count, threads):
    """To read as many bytes from memory, with as many threads."""
    parts = np.ones((threads, 2**29 // threads // 8), np.int64)  # far more than a cache holds
    with ThreadPoolExecutor(threads) as pool:
        least = min(milliseconds(lambda: list(pool.map(np.max, parts))) for _ in range(5))
    return least * byte_count / parts.nbytes


def rows(folder, only, turns):
    from decoders import DECODERS, Decoder  # which imports cliffless, as a worker must not before it is timed

    for name, level in itertools.product(DECODERS, (4, 0)):
        label = f"{name}, level {level}"
        if only and not re.search(only, label):
            continue
        decoder = Decoder(DECODERS[name], level)
        decoder.save(model := folder / f"{name}-{level}.onnx")
        with worker() as process:
            process.submit(start, "cliffless", model, 1).result()  # fills the cache
        for threads in 1, 2:
            samples = [turn(model, threads) for _ in range(turns)]
            ours = {key: statistics.median(own[key] for own, _ in samples) for key in HEADINGS}
            ratios = {key: statistics.median(own[key] / peer[key] for own, peer in samples) for key in HEADINGS}
            share = reading_milliseconds(decoder.token_bytes, threads) / ours["token"]
            cells = [f"{ours[key]:.{1 if ours[key] < 100 else 0}f} ({ratios[key]:.2f})" for key in HEADINGS]
            yield [label, str(threads), f"{share:.0%}", *cells]


def table_line(cells):
    print(line := f"| {' | '.join(cells)} |", flush=True)
    return line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="a pattern for the rows to run; the docs are then left alone")
    parser.add_argument("--turns", type=int, default=3, help="for each row")
    arguments = parser.parse_args()
    headings = ["Decoder", "Threads", "Share of bandwidth", *HEADINGS.values()]
    lines = [table_line(headings), "|---" + "|--:" * (len(headings) - 1) + "|"]
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "CLIFFLESS_CACHE": folder}
        lines += map(table_line, rows(Path(folder), arguments.only, arguments.turns))
    if not arguments.only:
        text = "\n".join([f"Measured on {datetime.date.today()}, on the same machine.", "", *lines, ""])
        place = r"(?s)(?<=<!-- language -->\n).*(?=<!-- end of language -->)"
        PAGE.write_text(re.sub(place, lambda _: text, PAGE.read_text()))


if __name__ == "__main__":
    main()
