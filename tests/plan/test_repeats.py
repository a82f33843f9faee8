import numpy as np
import pytest

from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.formula import FLOAT32
from cliffless.plan.repeats import once_for_repeats
from cliffless.plan.steps import THREADS, Condition, Fault, Hint, Step
from cliffless.plan.views import View

COPY = p.Map(formula.operand(0, FLOAT32))


def vector(length):
    return View.new((length,), FLOAT32)


@pytest.fixture
def lowered():
    return []


@pytest.fixture
def steps_for(lowered):
    def steps_for(primitive, inputs, output):
        lowered.append(primitive)
        half = sizes.maximum(output.count // 2, inputs[0].count - 5)
        scratch = View.new((THREADS, half), FLOAT32)
        arguments = [*inputs, scratch, Hint(scratch), Fault("{} {}", (half,)), half + 1]
        conditions = (Condition("long", sizes.less(9, half)),)
        return [Step(None, arguments, half, "kernel", "", output, half, False, [*inputs], (), conditions, inputs[0])]

    return once_for_repeats(steps_for)


def test_a_repeat_gets_the_first_ones_steps_with_its_own_buffers_and_sizes(steps_for, lowered):
    first, second = sizes.symbol("first"), sizes.symbol("second")
    (earlier,) = steps_for(COPY, [vector(first)], vector(first))
    source, output = vector(second), vector(second)
    (step,) = steps_for(COPY, [source], output)
    assert len(lowered) == 1
    half = sizes.maximum(second // 2, second - 5)
    read, scratch, hint, fault, size = step.arguments
    assert (read, step.output, step.may_overwrite, step.updates) == (source, output, [source], source)
    assert (step.chunks, step.flops, size, fault.values) == (half, half, half + 1, (half,))
    assert step.conditions == (Condition("long", sizes.less(9, half)),)
    assert (scratch.shape, scratch.buffer.size) == ((THREADS, half), THREADS * half * 4)
    assert scratch.buffer is hint.view.buffer
    assert scratch.buffer is not earlier.arguments[1].buffer


@pytest.mark.parametrize("other", [{"hint": 3}, {"low": 20}, {"high": 100}])
def test_a_size_with_other_bounds_or_another_hint_is_no_repeat(steps_for, lowered, other):
    for length in sizes.symbol("first"), sizes.symbol("second", **other):
        steps_for(COPY, [vector(length)], vector(length))
    assert len(lowered) == 2


def test_it_matters_which_sizes_and_which_buffers_are_the_same(steps_for, lowered):
    first, second = sizes.symbol("first"), sizes.symbol("second")
    shared = vector(first)
    for inputs in [shared, shared], [shared, vector(first)], [shared, vector(second)]:
        steps_for(COPY, inputs, vector(first))
    assert len(lowered) == 3


def test_the_primitives_own_sizes_and_numbers_count(steps_for, lowered):
    first, second = sizes.symbol("first"), sizes.symbol("second")
    primitives = [p.Slice((first,), (1,)), p.Slice((second,), (1,)), p.Slice((0.0,), (1,)), p.Slice((-0.0,), (1,))]
    for primitive in primitives:
        steps_for(primitive, [vector(first)], vector(first))
    assert len(lowered) == 4


def test_a_task_that_reads_a_constant_is_lowered_each_time(steps_for, lowered):
    for value in 0, 1:
        steps_for(COPY, [View.of_constant(np.full(4, value, np.float32))], vector(4))
    assert len(lowered) == 2
