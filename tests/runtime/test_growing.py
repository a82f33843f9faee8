import numpy as np

from cliffless import InferenceSession
from cliffless.runtime.growing import LEAST_BYTES, GrowingOutputs
from tests.session.support import model, noise

APPEND = model("(float[N, 64] x, float[1, 64] row) => (float[M, 64] y) { y = Concat <axis = 0> (x, row) }")
ROWS = LEAST_BYTES // 256


def appended(session, x, number):
    return session.run(None, {"x": x, "row": np.full((1, 64), number, np.float32)})[0]


def test_a_cache_that_is_fed_and_returned_alternates_between_two_stores():
    session, cache = InferenceSession(APPEND), noise(ROWS, 64)
    addresses = []
    for number in range(20):
        cache = appended(session, cache, number)
        addresses.append(cache.ctypes.data)
    assert len(set(addresses[2:])) == 2
    assert cache.flags.writeable
    np.testing.assert_array_equal(cache[:ROWS], noise(ROWS, 64))
    np.testing.assert_array_equal(cache[ROWS:, 0], range(20))


def test_no_output_is_overwritten_while_any_view_of_it_lives():
    session, kept = InferenceSession(APPEND), []
    for number in range(12):
        y = appended(session, np.full((ROWS + number, 64), number, np.float32), number)
        kept.append([y, y.T[3], memoryview(y[5:])][number % 3])
    assert [np.unique(np.asarray(each)).tolist() for each in kept] == [[number] for number in range(12)]


def test_an_output_that_stops_growing_or_jumps_keeps_no_memory():
    outputs = GrowingOutputs(1)
    held = []
    for size in 1000, 1001, 1002, 1002, 1003, 1004, 2000:
        outputs.memory_for(0, np.empty((size, 1024), np.uint8))
        held.append(outputs.total > 0)
    assert held == [False, False, True, False, False, True, False]
