import numpy as np
import pytest

from cliffless.cpu.targets import host_target
from cliffless.errors import InputError
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.model import Node
from cliffless.plan.steps import THREADS
from tests.building import tensor
from tests.cpu.kernels.harness import Compiled, every_target, integers

PAST, NEW, TOTAL, DEPTH = AXES = tuple(map(sizes.symbol, ["past", "new", "total", "depth"]))


def appending(target, dtype=np.float32):
    past, fresh, present = (tensor(2, 3, length, DEPTH, dtype=dtype) for length in (PAST, NEW, TOTAL))
    return Compiled(Node(p.Append("starts"), (past, fresh, tensor(2, dtype=np.int64)), (present,)), "append", target)


def arrays(shape, starts, dtype=np.float32):
    past, new, _, depth = shape
    random = np.random.default_rng(0)
    return [*(integers(random, (2, 3, length, depth), dtype) for length in (past, new)), np.int64(starts)]


@every_target
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_each_row_takes_its_tokens_at_its_own_start(target, dtype):
    kernel = appending(target, dtype)
    for shape, starts in [
        ((0, 5, 5, 16), (0, 0)),
        ((4, 1, 5, 19), (4, 2)),
        ((9, 2, 9, 1), (7, 0)),
        ((3, 0, 6, 70), (3, 1)),
        ((900, 400, 1400, 64), (900, 130)),
    ]:
        kernel.check(dict(zip(AXES, shape)), arrays=arrays(shape, starts, dtype))


@pytest.mark.parametrize("start", [-1, 5, 4, 2**62])
def test_a_start_outside_the_past_or_without_room_fails_with_its_row(start):
    shape = (4, 2, 5 if start == 4 else 9, 8)
    with pytest.raises(InputError, match="fault at 1"):
        appending(host_target()).run(arrays(shape, (0, start)), dict(zip(AXES, shape)), 1, True)


def test_the_chunks_do_not_grow_with_the_capacity():
    (step,) = appending(host_target()).steps
    counts = [sizes.evaluate(step.chunks, {TOTAL: total, DEPTH: 64, THREADS: 2}) for total in (10**4, 10**6)]
    assert counts[0] == counts[1]
