import numpy as np
import pytest

from cliffless import InferenceSession
from cliffless.cpu.targets import AVX2, NEON, host_target
from cliffless.graph.builder import Builder
from tests.building import compiled, kernels_of, run, tensor
from tests.hosts import selection
from tests.session import support


def negation(target=None):
    b, x = Builder(), tensor(3)
    return compiled(b.finish([x], [b.subtract(0, x)]), target)


USES = {
    "kernels": (True, lambda: kernels_of(negation())),
    "memory plan": (True, lambda: negation().arena_bytes({}, 1)),
    "steps of a session": (True, lambda: support.program_of(InferenceSession(support.RELU)).steps),
    "results": (False, lambda: run(negation(), np.ones(3, np.float32))),
    "a session that is only opened": (False, lambda: InferenceSession(support.RELU)),
    "kernels of another target": (False, lambda: kernels_of(negation(AVX2 if host_target().is_arm else NEON))),
}


@pytest.mark.parametrize("use", USES)
def test_only_looking_at_what_was_compiled_for_the_host_is_noted(monkeypatch, use):
    expected, action = USES[use]
    notes = []
    monkeypatch.setattr(selection, "note_dependence", lambda: notes.append(use))
    action()
    assert bool(notes) == expected
