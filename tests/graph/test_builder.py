import numpy as np
import pytest

from cliffless.errors import InputError, ModelError
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.formula import BOOL, FLOAT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from tests.interpreter import interpret

H, W = sizes.symbol("h"), sizes.symbol("w")


def kinds(graph):
    return [type(node.primitive) for node in graph.nodes]


def test_work_on_constants_leaves_no_node():
    b = Builder()
    result = b.reduce("sum", b.multiply(b.transpose(constant([[1, 2], [3, 4]]), (1, 0)), 2), [1], keep=False)
    assert (result.constant.tolist(), b.nodes) == ([8, 12], [])


def test_integer_arithmetic_on_shapes_stays_symbolic():
    b = Builder()
    halves = b.divide(b.add(b.size_tensor([H, W]), 1), 2)
    assert b.read_sizes(b.gather(halves, constant([1, 0]), 0)) == ((W + 1) // 2, (H + 1) // 2)


def test_division_of_sizes_that_may_be_negative_truncates():
    b = Builder()
    (quotient,) = b.read_sizes(b.divide(b.scalar(H - 7), 2))
    assert [sizes.evaluate(quotient, {H: h}) for h in (0, 6, 10)] == [-3, 0, 1]


@pytest.mark.parametrize(
    ("operation", "number", "rounding"), [("mul", 1.5, "floor"), ("div", 3, "ceil"), ("sub", 2.5, "floor")]
)
def test_exact_float_arithmetic_on_sizes_stays_symbolic(operation, number, rounding):
    def through(b, size):
        return b.read_sizes(b.cast(b.map(rounding, b.map(operation, b.cast(b.scalar(size), FLOAT32), number)), INT64))[
            0
        ]

    b = Builder()
    symbolic = through(b, H)
    assert p.ReadSizes not in kinds(b.finish([], []))
    assert [sizes.evaluate(symbolic, {H: h}) for h in range(20)] == [through(Builder(), h) for h in range(20)]


def test_float_arithmetic_that_rounds_is_left_to_run_time():
    b = Builder()
    assert b.cast(b.multiply(b.cast(b.scalar(H), FLOAT32), 0.7), INT64).symbolic is None


def test_sizes_that_cannot_be_proved_equal_are_checked_in_each_run():
    b, x, y = Builder(), Value(FLOAT32, (H,)), Value(FLOAT32, (W,))
    graph = b.finish([x, y], [b.add(x, y)])
    assert interpret(graph, [np.ones(3, "f4"), np.ones(1, "f4")])[0].tolist() == [2, 2, 2]
    with pytest.raises(InputError, match=r"\[3\] and \[2\] cannot be broadcast"):
        interpret(graph, [np.ones(3, "f4"), np.ones(2, "f4")])


def test_sizes_that_cannot_fit_fail_at_once():
    with pytest.raises(ModelError, match="cannot reshape"):
        Builder().reshape(Value(FLOAT32, (6,)), (4, -1))


def test_what_a_branch_requires_is_not_assumed_after_it():
    b, flag, x = Builder(), Value(BOOL, ()), Value(FLOAT32, (H,))
    (first,) = b.branch(flag, lambda: [b.slice(x, 0, 2, H - 2)], lambda: [x])
    assert not b.is_size(H - 2)
    graph = b.finish([flag, x], [first, b.slice(x, 0, 2, H - 2)])
    with pytest.raises(InputError, match="cannot take -1 elements"):
        interpret(graph, [False, np.ones(1, "f4")])


def test_a_loop_may_grow_what_it_carries():
    b, x = Builder(), Value(INT64, (1,))
    results = b.loop(
        constant(3), None, [x], lambda trip, carried: (constant(True), [b.concat([*carried] * 2, 0)], [trip])
    )
    assert [array.tolist() for array in interpret(b.finish([x], results), [[5]])] == [[5] * 8, [0, 1, 2]]
