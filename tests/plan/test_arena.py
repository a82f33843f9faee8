import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.plan import arena
from cliffless.plan.views import Buffer
from tests.building import HEIGHT, WIDTH, tensor, weights
from tests.passes.checking import agrees

LIFETIMES = st.tuples(
    st.integers(0, 12), st.integers(0, 5), st.sampled_from([0, 100, HEIGHT, 64 * WIDTH, HEIGHT * WIDTH])
)


def assert_apart(stacked, symbols):
    spans = {}
    for slot in stacked:
        start = max((spans[other][1] for other in slot.below), default=0)
        spans[slot] = start, start + sizes.evaluate(slot.size, symbols)
    for a, b in itertools.combinations(stacked, 2):
        if a.first <= b.last and b.first <= a.last:
            assert spans[a][1] <= spans[b][0] or spans[b][1] <= spans[a][0]


@settings(derandomize=True, deadline=None)
@given(st.lists(LIFETIMES, max_size=14), st.integers(0, 500), st.integers(0, 500))
def test_live_buffers_never_overlap_at_any_size(lifetimes, height, width):
    slots = [arena.Slot([Buffer(size)], first, first + length) for first, length, size in lifetimes]
    assert_apart(arena.stack(slots), {HEIGHT: height, WIDTH: width})


def test_a_residual_is_added_in_place_but_a_products_own_input_is_not():
    def arena_in_tensors(reads_its_residual):
        b, x = Builder(), tensor(64, 32)
        residual = b.map("abs", x)
        y = b.add(b.matmul(residual if reads_its_residual else x, weights(32, 32)), residual)
        return agrees(b.finish([x], [b.reduce("sum", y, [0])])).arena_bytes({}, 1) / (64 * 32 * 4)

    assert (arena_in_tensors(False), arena_in_tensors(True)) == (1, 2)


def test_a_crowd_of_buffers_is_planned_tightly_without_overlap():
    random = np.random.default_rng(0)
    slots = [
        arena.Slot([Buffer(int(scale) * (HEIGHT if first % 2 else WIDTH))], first, first + int(length))
        for first, (scale, length) in enumerate(random.integers((1, 0), (5000, 200), (500, 2)))
    ]
    stacked = arena.stack(slots)
    assert sum(len(slot.below) for slot in slots) <= 3 * len(slots)
    assert arena.height(stacked, sizes.nominal) <= 1.3 * arena.peak_live(slots, sizes.nominal)
    assert_apart(stacked, {HEIGHT: 300, WIDTH: 7})
