"""Every sizeable step of a decoder has work for many threads."""

import pytest

from benchmarks.decoders import Decoder, Sizes
from cliffless.compiler.pipeline import compile_model
from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import host_target
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request
from cliffless.graph import sizes
from cliffless.plan.steps import THREADS

SMOL = Sizes(layers=1, width=576, heads=9, key_heads=3, inner=1536, vocabulary=2048, block=32)
SIZEABLE_FLOPS, SIZEABLE_BYTES = 600_000, 2**19  # either takes one thread some ten microseconds


@pytest.mark.parametrize("level", [0, 4])
def test_each_sizeable_step_of_a_token_and_of_a_prompt_has_16_chunks(level, tmp_path):
    Decoder(SMOL, level).save(tmp_path / "decoder.onnx")
    model = read_model(str(tmp_path / "decoder.onnx"), Request())
    steps = []

    def emit(task):
        task.emit()
        steps.extend(task.steps)

    compile_model(model, CpuBackend(host_target(), frozenset()), choose=emit)
    for new, past in [(1, 1000), (1, 6000), (4, 1000), (32, 0), (200, 500), (1000, 0)]:
        cache = (1, SMOL.key_heads, past, SMOL.head_depth)
        shapes = [(1, new), (1, past + new), cache, cache]
        pairs = [pair for value, shape in zip(model.graph.inputs, shapes) for pair in zip(value.shape, shape)]
        symbols = {THREADS: 16} | {dim: size for dim, size in pairs if isinstance(dim, sizes.Size)}

        def value(dim, symbols=symbols):
            return sizes.evaluate(dim, symbols)

        chunks = [
            (step.kernel, value(step.chunks))
            for step in steps
            if value(step.taken)
            and (value(step.flops) > SIZEABLE_FLOPS or value(step.output.buffer.size) > SIZEABLE_BYTES)
        ]
        assert {"stored", "attention"} <= {kernel.split("_")[0] for kernel, _ in chunks}
        assert [each for each in chunks if each[1] < 16] == [], (new, past)
