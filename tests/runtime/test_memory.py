import numpy as np
import pytest

from cliffless import InferenceSession, InputError
from tests.runtime import machines
from tests.runtime.machines import MIB
from tests.session.support import executor_of, model

SIX = "Neg", "Abs", "Relu", "Floor", "Ceil", "Sign"
SIX_OUTPUTS = model(
    f"(float[N] x) => ({', '.join(f'float[N] {name}_y' for name in SIX)})"
    f" {{ {' '.join(f'{name}_y = {name}(x)' for name in SIX)} }}"
)
# The arena goes with `a`, and the output with `b`.
ARENA_AND_OUTPUT = model("""(float[N] a, float[M] b) => (float[M] y) {
    axis = Constant<value = int64 {0}>()
    sums = CumSum(a, axis)  most = ReduceMax(sums)  y = Add(b, most)
}""")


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


def test_the_default_limit_is_the_cgroups_and_the_variable_overrides_it(monkeypatch):
    machines.pretend(monkeypatch, machines.cgroup("0::/\n", {"memory.max": 4 * MIB}))
    assert len(InferenceSession(SIX_OUTPUTS).run(None, {"x": ones(1)})) == 6
    monkeypatch.delenv("CLIFFLESS_MEMORY_LIMIT")
    with pytest.raises(InputError, match="past the limit of 4,194,304"):
        InferenceSession(SIX_OUTPUTS).run(None, {"x": ones(1)})


def test_outputs_count_together_and_only_in_their_own_call():
    session = InferenceSession(SIX_OUTPUTS)
    with refused():
        session.run(None, {"x": ones(3)})
    assert [session.run(None, {"x": ones(2)})[0][0] for _ in range(3)] == [-1] * 3


def test_the_arena_and_the_outputs_count_together_whatever_earlier_calls_needed():
    session = InferenceSession(ARENA_AND_OUTPUT)
    for _ in range(2):
        assert session.run(None, {"a": ones(10), "b": [0]})[0][0] == 10 * MIB // 4
        assert session.run(None, {"a": [1], "b": ones(10)})[0][-1] == 2
        with refused():
            session.run(None, {"a": ones(10), "b": ones(10)})


def test_a_call_that_cannot_fit_leaves_the_arena_to_later_ones():
    session = InferenceSession(ARENA_AND_OUTPUT)
    session.run(None, {"a": ones(2), "b": [0]})
    held = executor_of(session)._idle[0].blocks.total
    with refused():
        session.run(None, {"a": [1], "b": ones(20)})
    assert executor_of(session)._idle[0].blocks.total == held >= 2 * MIB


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
