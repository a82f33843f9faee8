"""Mutates the texts of `--shape`, `--axis`, `--shape-hint` and `--engine`.

`run`, `explain` and `compile` are run whole. The finder's commands would start workers, so their texts go as far as
the arrays and the environment that a worker gets. No mutated command is run, and no release is looked up.
"""

import functools
import os
import random
import sys
import tempfile
from pathlib import Path

import onnx

from cliffless.cli import finder
from cliffless.measure.analysis.static import static_twin
from cliffless.measure.engines.engine import BUILT_IN, parse_engine
from cliffless.measure.inputs.sizes import other_sizes
from tests.formats.onnx.support import parse
from tests.fuzz import driver
from tests.fuzz.typing_errors import command, mistyped
from tests.measure.support import ADAPTER

MODELS = {
    "image": (
        "(float[n,2,h,w] x) => (y) <float[2,2,1,2] w = {1,2,3,4,5,6,7,8}> { y = Conv <strides = [2,2]> (x, w) }",
        ["1,2,9,9", "x=2x2x8x5", "[1, 2, 3, 4]"],
    ),
    "pair": ("(float[n,k] a, float[k,m] b) => (y) { y = MatMul(a, b) }", ["a=3,5", "b=(5,7)", "a=1 64"]),
    "fixed": ("(uint8[2,3] x, uint8 s) => (y) { y = Add(x, s) }", ["2,3", "s=", "x=2X3"]),
    "unranked": ("(float[] x) => (y) { y = Relu(x) }", ["5", "x=", "1,2,3,4,5"]),
}
ENGINES = [
    "onnxruntime-gpu==1.20.1,provider=CUDAExecutionProvider,env.LD_LIBRARY_PATH=lib:~/lib",
    f"onnxruntime==1.14.0@{sys.executable},optimization=none",
    "openvino,device=CPU,env.A=1,2",
    "ai-edge-litert==2.4.0,xnnpack=false",
    f"{ADAPTER}@{sys.executable},fault=none",
    "~/adapter.py",
    "cliffless",
    "cmd:./benchmark {model} --shape {shape},env.A=1",
]
AXES = ["h=9", "n=1,2", "w=4..12:4", "k=1..9", "x:2=5"]
WORDS = [*BUILT_IN, "ai-edge-", "==", ",env.", ",env.=", ",a=", ".py", "cmd:", "~nobody-at-all/", "x=", "a="]
PATTERNS = [r"took ([0-9.]{1,9}) ms", r"(?P<layer>\w+) (?P<us>\d+)"]


@functools.cache
def model_file(name):
    onnx.save(parse(MODELS[name][0]), f"{name}.onnx")
    return f"{name}.onnx"


def try_engine(draw):
    text, pattern = mistyped(draw, draw.choice(ENGINES), WORDS), draw.choice(PATTERNS)
    engine = parse_engine(text, [draw.choice([pattern, mistyped(draw, pattern)])])
    assert engine.kind == "command" or engine.adapter.is_file()
    assert engine.package in ("", "cliffless", "openvino", "ai-edge-litert") or engine.package.startswith("onnxruntime")
    assert not {os.sep, " ", "\n"}.intersection(engine.package + engine.release), "they name a folder"
    assert all(name and "=" not in name for name in engine.environment)


def try_finder(draw, file, shapes):
    axes = [mistyped(draw, draw.choice(AXES), WORDS)] if draw.random() < 0.3 else []
    [subject] = finder.subjects([file], None, None, [] if axes else shapes, None, axes)
    feed = subject.settle_feeds()[0]
    if sum(array.nbytes for array in feed.values()) < 2**24:
        for each in other_sizes(subject.specs, feed):
            assert all(spec.accepts(each[spec.name].shape) for spec in subject.specs)
    if draw.random() < 0.3:
        with tempfile.TemporaryDirectory() as folder:
            twin = static_twin(subject, Path(folder))
            assert all(spec.accepts(feed[spec.name].shape) for spec in twin.source.inputs)


def attempt(number, enter):
    draw = random.Random(number)
    name, use = (
        draw.choice(list(MODELS)),
        draw.choices(["engine", "finder", "run", "explain", "compile"], [5, 8, 3, 2, 2])[0],
    )
    if use == "engine":
        return try_engine(draw)
    texts = draw.choices(MODELS[name][1], k=draw.choice([1, 1, 2]))
    for _ in range(draw.choice([1, 1, 2])):
        texts[-1] = mistyped(draw, texts[-1], WORDS)
    if use == "finder":
        return try_finder(draw, model_file(name), texts)
    option = {"run": "--shape", "compile": "--shape-hint"}.get(use) or draw.choice(["--shape", "--shape-hint"])
    words = [f"{option}={text}" for text in texts] + ["-o", "out.cliff"] * (use == "compile")
    return "refused" if command(use, model_file(name), *words)[0] else "ran"


if __name__ == "__main__":
    sys.exit(driver.main(attempt))
