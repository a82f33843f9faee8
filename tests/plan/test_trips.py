import numpy as np
import pytest

from cliffless.errors import InputError
from cliffless.graph.builder import Builder
from cliffless.graph.recorder import constant
from cliffless.plan.instructions import INSTRUCTION_WORDS, Operation
from tests.building import BATCH, HEIGHT, compiled, kernels_of, run, tensor, weights
from tests.passes.checking import agrees


def recurrence(axis):
    b, series, state, limit = Builder(), tensor(HEIGHT, BATCH, 8), tensor(BATCH, 8), tensor(dtype=np.int64)
    turned = b.transpose(series, (1, 0, 2)) if axis else series

    def body(trip, carried):
        return constant(True), [b.add(b.matmul(carried[0], weights(8, 8)), b.gather(turned, trip, axis))], []

    return b.finish([series, state, limit], b.loop(limit, None, [state], body))


def feed(trips):
    series = np.arange(5 * 3 * 8, dtype="f4").reshape(5, 3, 8)
    return [series, series[1], np.array(trips)]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("trips", [0, 1, 5])
def test_a_trip_reads_its_item_where_it_lies(axis, trips):
    assert not {"gather", "sizes"} & set(kernels_of(agrees(recurrence(axis), arrays=feed(trips))))


def test_a_trip_past_the_end_of_the_series_is_an_error():
    with pytest.raises(InputError, match="index 5 is out of range for an axis of 5"):
        run(compiled(recurrence(0)), *feed(6))


def test_a_trip_divides_no_size_that_it_does_not_change():
    words = np.frombuffer(compiled(recurrence(0)).program.instructions, np.int32).tolist()
    operations, position = {}, 0
    while (operation := words[position]) != Operation.REPEAT:
        operations[position] = operation
        position += INSTRUCTION_WORDS + (1 + words[position + 3] if operation == Operation.STEP else 0)
    top = words[position + 2]
    in_trip = [operation for start, operation in operations.items() if start >= top]
    up_to_profiling = in_trip[: in_trip.index(Operation.STEP)]
    assert Operation.FLOOR_DIVIDE in operations.values()
    assert Operation.FLOOR_DIVIDE not in up_to_profiling
