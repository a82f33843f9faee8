"""Host steps under the memory limit. Its other rules are in test_both_runtimes.py."""

import numpy as np
import pytest

from cliffless import InferenceSession, InputError
from tests.runtime.machines import MIB
from tests.session.support import executor_of, model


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
