"""Host steps under the memory limit, and giving memory back. The other rules are in test_both_runtimes.py."""

import numpy as np
import pytest

from cliffless import InferenceSession, InputError, RunOptions
from cliffless.runtime.memory import CALLS_IN_PERIOD, KEPT_BYTES
from tests.runtime.machines import MIB
from tests.session.support import executor_of, model, options


def ones(mebibytes):
    return np.ones(mebibytes * MIB // 4, np.float32)


def loop(body, *, start="Identity(x)", carried="float[N]", end="Identity(last)"):
    return model(f"""(int64 trips, float[N] x) => (float[N] y) {{
        go = Constant<value = bool {{1}}>()
        zero = Constant<value = int64 {{0}}>()
        first = {start}
        last = Loop(trips, go, first) <body = body (int64 i, bool c, {carried} s) => (bool d, {carried} t) {{
            d = Identity(c)  {body}
        }}>
        y = {end}
    }}""")


@pytest.fixture(autouse=True)
def limit_of_16_mib(monkeypatch):
    monkeypatch.setenv("CLIFFLESS_MEMORY_LIMIT", str(16 * MIB))


def refused():
    return pytest.raises(InputError, match="past the limit of 16,777,216")


def test_the_results_of_host_steps_count_together():
    steps = " ".join(
        f"r{seed} = RandomUniformLike<seed={seed}.0>(x)  m{seed} = ReduceMax(r{seed})" for seed in range(6)
    )
    session = InferenceSession(model(f"(float[N] x) => (float[1] y) {{ {steps}  y = Sum(m0, m1, m2, m3, m4, m5) }}"))
    assert 5.9 < session.run(None, {"x": ones(1)})[0] <= 6
    with refused():
        session.run(None, {"x": ones(3)})


def test_a_host_step_in_a_loop_counts_once():
    session = InferenceSession(loop("u = Unique(s)  m = ReduceMax(u)  t = Add(s, m)"))
    assert session.run(None, {"trips": 20, "x": ones(1)})[0][0] == 2**20


def test_a_sequence_counts_what_it_holds():
    how = {"start": "SequenceConstruct(x)", "carried": "seq(float[N])", "end": "SequenceAt(last, zero)"}
    session = InferenceSession(loop("t = SequenceInsert(s, x, zero)", **how))
    assert any(step["kernel"] == "host_sequence_insert" for step in executor_of(session).program.steps)
    assert session.run(None, {"trips": 8, "x": ones(1)})[0][0] == 1
    with refused():
        session.run(None, {"trips": 20, "x": ones(1)})


SUMS = model("""(float[N] x) => (float[1] y) {
    axis = Constant<value = int64 {0}>()  sums = CumSum(x, axis)  y = ReduceMax(sums)
}""")


def held(executor):
    return sum(context.blocks.total for context in executor._idle)


def shrinking(devices):
    run_options = RunOptions()
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", devices)
    return run_options


@pytest.mark.parametrize(
    ("devices", "shrinks"), [("cpu:0", True), ("gpu:0;cpu:0", True), ("gpu:0", False), ("", False)]
)
def test_a_call_may_ask_for_the_arena_to_be_given_back(devices, shrinks):
    session = InferenceSession(SUMS)
    assert session.run(None, {"x": ones(8)}, shrinking(devices))[0] == 2**21
    assert (held(executor_of(session)) == 0) == shrinks
    assert session.run(None, {"x": ones(8)})[0] == 2**21


def test_a_session_without_an_arena_keeps_only_a_small_one():
    session = InferenceSession(SUMS, options(enable_cpu_mem_arena=False, shape_hint=[2**21]))
    assert held(executor_of(session)) == 0
    session.run(None, {"x": ones(8)})
    assert held(executor_of(session)) == 0
    session.run(None, {"x": np.ones(9, np.float32)})
    assert 0 < held(executor_of(session)) <= KEPT_BYTES


def test_the_arenas_of_a_burst_go_once_calls_come_one_at_a_time():
    session = InferenceSession(SUMS)
    executor, x, busy = executor_of(session), ones(2), []
    for _ in range(4):
        session.run(None, {"x": x})
        busy.append(executor._idle.pop())  # as a call in progress holds it
    executor._idle.extend(busy)
    for _ in range(2 * CALLS_IN_PERIOD):
        session.run(None, {"x": x})
    assert executor._idle == busy[-1:]


def test_the_blocks_of_a_loop_shrink_and_grow_again():
    session = InferenceSession(loop("t = Add(s, x)"))
    for _ in range(2):
        assert session.run(None, {"trips": 3, "x": ones(4)})[0][-1] == 4
        for call in range(2 * CALLS_IN_PERIOD):
            assert session.run(None, {"trips": call % 4, "x": np.float32([1, 2])})[0][1] == 2 + 2 * (call % 4)
        assert held(executor_of(session)) < KEPT_BYTES


def test_a_variant_that_calls_no_longer_bring_gives_its_arena_back():
    text = """(float[N, M] x, int64[1] axes) => (float[?] y) {
        axis = Constant<value = int64 {0}>()  sums = CumSum(x, axis)  y = ReduceSum<keepdims=0>(sums, axes)
    }"""
    session = InferenceSession(model(text))
    session.run(None, {"x": ones(4).reshape(1024, -1), "axes": [0]})
    (first,) = session._InferenceSession__runner._recent._known.values()
    assert held(first.executor) >= 4 * MIB
    for _ in range(2 * CALLS_IN_PERIOD):
        session.run(None, {"x": np.ones((2, 2), np.float32), "axes": [1]})
    assert held(first.executor) == 0
