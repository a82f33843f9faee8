"""Choices in the run, on algorithms that mark their results so that the tests can see which one ran."""

from dataclasses import replace

import numpy as np
import pytest

from cliffless.cpu.kernels import task as tasks
from cliffless.cpu.kernels.task import CpuTask
from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.formula import FLOAT32
from cliffless.plan.choices import Alternative
from cliffless.plan.task import Algorithm
from cliffless.plan.views import View
from cliffless.runtime.executor import Executor, Trace
from tests.building import compiled, run, tensor

LENGTH = sizes.symbol("length", 100)
ADD = p.Map(formula.apply("add", formula.operand(0, FLOAT32), formula.operand(1, FLOAT32)))


def adding(mark, table=1):
    """Stands in for a running sum. It adds its mark, which it reads from a table of constants."""

    def emit(task):
        marks = task.constant(np.full(table, mark, np.float32)).sliced([0], [1])
        task.perform(ADD, [task.inputs[0], marks], task.output)

    return emit


def through_a_copy(mark):
    def emit(task):
        copy = task.copy(task.inputs[0], View.new(task.output.shape, FLOAT32))
        adding(mark)(replace(task, inputs=[copy]))

    return emit


def offer(name, cost, emit, suits=""):
    return Algorithm(name, p.Accumulate, lambda task: cost(task.output.count), emit, True, suits)


@pytest.fixture
def compile_with(monkeypatch):
    def compile_with(*offers, length=LENGTH):
        others = [each for each in tasks.ALGORITHMS if each.primitive is not p.Accumulate]
        monkeypatch.setattr(CpuTask, "algorithms", lambda _: [*others, *offers])
        b, x = Builder(), tensor(length)
        marked = b.emit(p.Accumulate("add", 0), [b.map("abs", x)], x.shape, FLOAT32)
        return compiled(b.finish([x], [b.map("neg", marked)]))

    return compile_with


def mark_at(compilation, length):
    (result,) = run(compilation, np.zeros(length, np.float32))
    (mark,) = set(-result)
    return mark


USUAL = offer("usual", lambda count: 1000 + 10 * count, adding(1))
SHORT = offer("short", lambda count: 50 * count, adding(2, table=10_000), "short vectors")
LONG = offer("long", lambda count: 10_000 + count, through_a_copy(3), "long vectors")


def test_each_run_takes_the_cheapest_algorithm_for_its_sizes(compile_with):
    compilation = compile_with(USUAL, SHORT, LONG)
    assert [mark_at(compilation, length) for length in (1, 24, 25, 1000, 1001, 3)] == [2, 2, 1, 1, 3, 2]


@pytest.mark.parametrize(("length", "mark", "steps"), [(24, 2, 3), (100, 1, 3), (1001, 3, 4)])
def test_a_fixed_model_holds_only_its_own_choice(compile_with, length, mark, steps):
    compilation = compile_with(USUAL, SHORT, LONG, length=length)
    assert mark_at(compilation, length) == mark
    assert compilation.conditions == [1] * steps


def test_only_standbys_that_gain_clearly_at_some_size_are_compiled(compile_with):
    never = offer("never", lambda count: 1001 + 10 * count, adding(4), "nothing")
    barely = offer("barely", lambda count: 1500 + 9 * count, adding(5), "long vectors")
    ordinary = offer("ordinary", lambda count: 50 * count, adding(6))
    assert compile_with(USUAL, never, barely, ordinary).conditions == [1] * 3


def test_an_alternative_that_does_not_run_takes_no_memory(compile_with):
    alone, choosing = compile_with(USUAL), compile_with(USUAL, LONG)
    assert choosing.arena_bytes([(960,)], 1) == alone.arena_bytes([(960,)], 1) * 2  # since a copy is not in place
    assert choosing.arena_bytes([(1600,)], 1) == 3 * 4 * 1600


def test_a_choice_works_in_place_if_every_alternative_can(compile_with):
    assert compile_with(USUAL, SHORT).arena_bytes([(160,)], 1) == 4 * 160


def test_weights_for_other_shapes_come_last(compile_with):
    weights = np.frombuffer(compile_with(USUAL, SHORT).program.weights, np.float32)
    assert (weights[0], set(weights[16:])) == (1, {2})


def test_choices_nest_and_a_trace_holds_only_the_steps_that_ran(compile_with):
    def inner(task):
        task.choose(Alternative("even", 1 - task.output.count % 2, adding(1)), Alternative("odd", 1, adding(2)))

    def outer(task):
        task.choose(
            Alternative("impossible", sizes.less(task.output.count, 0), adding(9)),
            Alternative("short", sizes.less(task.output.count, 10), inner),
            Alternative("long", 1, adding(3)),
        )

    compilation = compile_with(offer("nested", lambda _: 1, outer))
    assert [mark_at(compilation, length) for length in (8, 9, 10)] == [1, 2, 3]
    steps, trace = compilation.program.steps, Trace([], [])
    assert [step.get("when") for step in steps] == [None, ["short", "even"], ["short", "odd"], ["long"], None]
    Executor(compilation.program).run([np.zeros(9, np.float32)], [], trace=trace)
    assert [number for number, *_ in trace.spans] == compilation.steps_taken([(9,)]) == [0, 2, 4]
