"""Counts the chunks of each step on 16 threads. That shows there is work for all of them, and says nothing of time."""

from typing import NamedTuple

import pytest

from benchmarks.decoders import Decoder, Sizes
from cliffless import zoo
from cliffless.compiler.pipeline import compile_model
from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import AVX2, AVX512
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request
from cliffless.graph import sizes
from cliffless.plan.steps import THREADS
from tests.cpu.planning import no_machine_code

MANY = 16
FEWEST_CHUNKS = 12  # of a sizeable step: an image of 14 rows, say, has no finer cut that pays
SMOL = Sizes(layers=1, width=576, heads=9, key_heads=3, inner=1536, vocabulary=2048, block=32)
SIZEABLE_FLOPS, SIZEABLE_BYTES = 600_000, 2**19  # either takes one thread some ten microseconds
targets = pytest.mark.parametrize("target", [AVX2, AVX512], ids=lambda target: target.name)


class Counted(NamedTuple):
    kernel: str
    chunks: int
    flops: int
    output_bytes: int


def counter(path, target):
    """A function from the inputs' shapes to the steps that run."""
    model = read_model(path.read_bytes(), Request(path=path))
    steps = []

    def emit(task):
        task.emit()
        steps.extend(task.steps)

    with no_machine_code():
        compile_model(model, CpuBackend(target, frozenset()), choose=emit)

    def count(*shapes):
        pairs = [pair for value, shape in zip(model.graph.inputs, shapes) for pair in zip(value.shape, shape)]
        symbols = {THREADS: MANY} | {dim: size for dim, size in pairs if isinstance(dim, sizes.Size)}
        taken = [step for step in steps if sizes.evaluate(step.taken, symbols)]
        figures = [(step.chunks, step.flops, step.output.count * step.output.dtype.itemsize) for step in taken]
        return [
            Counted(step.kernel, *(sizes.evaluate(dim, symbols) for dim in dims)) for step, dims in zip(taken, figures)
        ]

    return count


def busy_threads(steps):
    """On average. A step ends with its last round of chunks, in which some threads may have none."""
    longest_share = sum(step.flops * sizes.ceil_divide(step.chunks, MANY) / step.chunks for step in steps if step.flops)
    return sum(step.flops for step in steps) / longest_share


@targets
@pytest.mark.parametrize("name", zoo.NAMES)
def test_a_networks_arithmetic_keeps_16_threads_busy(name, target):
    steps = counter(zoo.path(name), target)(zoo.usual_shape(name))
    total = sum(step.flops for step in steps)
    assert busy_threads(steps) > 0.8 * MANY
    assert [step for step in steps if step.flops > total / 100 and step.chunks < FEWEST_CHUNKS] == []


@targets
@pytest.mark.parametrize("level", [0, 4])
def test_each_sizeable_step_of_a_token_and_of_a_long_prompt_has_work_for_most_threads(level, target, tmp_path):
    Decoder(SMOL, level).save(tmp_path / "decoder.onnx")
    count = counter(tmp_path / "decoder.onnx", target)
    for new, past in [(1, 1000), (1, 6000), (200, 500), (1000, 0)]:
        cache = (1, SMOL.key_heads, past, SMOL.head_depth)
        steps = count((1, new), (1, past + new), cache, cache)
        sizeable = [step for step in steps if step.flops > SIZEABLE_FLOPS or step.output_bytes > SIZEABLE_BYTES]
        assert {"stored", "attention"} <= {step.kernel.split("_")[0] for step in sizeable}
        assert [step for step in sizeable if step.chunks < FEWEST_CHUNKS] == [], (new, past)
