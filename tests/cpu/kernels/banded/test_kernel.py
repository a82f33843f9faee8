import pytest

from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.passes.chaining import form_chains
from cliffless.cpu.passes.epilogues import fuse_epilogues
from cliffless.cpu.targets import AVX2, TARGETS, host_target
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.passes.fusion import fuse_maps
from cliffless.plan.steps import THREADS
from tests.building import BATCH, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, on_host

HEIGHT, WIDTH = sizes.symbol("height", 96), sizes.symbol("width", 96)
CASES = {
    "inverted residual": (True, window(3), "project"),
    "strided, with no projection": (True, window(3, 2, 1, 0, 2), None),
    "5x5 after a wide border": (True, window(5, 2, 1, 7, 2), "project"),
    "separable": (False, window(3, 1, 2), "project"),
    "before a max pool": (False, window(3), "max"),
    "expanded, before an average that overhangs": (True, window(3), "average"),
}


@pytest.mark.parametrize(("expands", "moves", "tail"), CASES.values(), ids=CASES)
@pytest.mark.parametrize(
    ("algorithm", "target"), [*(("banded", on_host(t)) for t in TARGETS.values()), ("unchained", host_target())]
)
def test_matches_numpy_at_any_image_size(target, algorithm, expands, moves, tail):
    b = Builder()
    x = tensor(BATCH, HEIGHT, WIDTH, 5 if expands else 75)
    if expands:
        x = b.clip(b.add(b.convolve(x, weights(1, 1, 5, 75), window(1)), weights(75)), 0, 6)
    x = b.clip(b.add(b.convolve(x, weights(*moves.size, 1, 75), moves, 75), weights(75, seed=1)), -9, 9)
    if tail == "project":
        x = b.convolve(x, weights(1, 1, 75, 19), window(1))
    elif tail:
        x = b.pool(tail, x, window(2, (2, 3), 1, 0, 0), ceil=tail == "average")
    x = b.add(x, tensor(*x.shape))
    graph = form_chains(fuse_epilogues(fuse_maps(b.finish([], [x]))), CpuBackend(target).task)
    kernel = Compiled(graph.nodes[-1], algorithm, target, gap=1)
    assert len(kernel.node.primitive.nodes) == 1 + expands + bool(tail)
    for shape in [(1, 1, 1), (2, 7, 7), (1, 23, 50), (2, 9, 300), (1, 3, 457), (53, 1, 1), (23, 4, 2)]:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH), shape)))


def test_tiny_images_share_a_band_and_larger_ones_do_not():
    b = Builder()
    x = b.convolve(tensor(BATCH, HEIGHT, WIDTH, 5), weights(1, 1, 5, 75), window(1))
    x = b.convolve(b.convolve(x, weights(3, 3, 1, 75), window(3), 75), weights(1, 1, 75, 19), window(1))
    graph = form_chains(b.finish([], [x]), CpuBackend(AVX2).task)
    (step,) = Compiled(graph.nodes[-1], None, on_host(AVX2)).steps
    assert step.kernel.startswith("banded")
    for side, chunks in (1, 2), (2, 8), (6, 96):
        assert sizes.evaluate(step.chunks, {BATCH: 96, HEIGHT: side, WIDTH: side, THREADS: 1}) == chunks
