import numpy as np
import pytest

from cliffless import InferenceSession, InputError
from cliffless.runtime import device
from cliffless.runtime.executor import Executor
from tests.session import support


class Separate(device.Cpu):
    """Shares no memory with the caller's arrays, and moves every block that grows."""

    def __init__(self):
        self.copied_in, self.waits = [], 0

    def allocate(self, size, old):
        memory = super().allocate(size, None)
        if old:
            kept = min(old.size, memory.size)
            memory.owner[:kept] = old.owner[:kept]
        return memory

    def copy_in(self, array):
        memory = self.allocate(array.nbytes, None)
        memory.owner.write(array.tobytes())
        self.copied_in.append(array.nbytes)
        return memory

    def wait(self):
        self.waits += 1


def test_weights_arenas_and_host_steps_go_through_the_programs_device(monkeypatch):
    separate = Separate()
    monkeypatch.setitem(device.DEVICES, "separate", lambda: separate)
    text = "(float[N, 2] x) => (float[?] y) { a = MatMul(x, w)  b = Unique(a)  y = Neg(b) }"
    program = support.program_of(InferenceSession(support.model(text, w=np.float32([[1, 2], [3, 4]]))))
    executor = Executor(program._replace(device="separate"))
    assert separate.copied_in == [len(program.weights)]
    for rows in 1, 5000:
        assert executor.run([np.ones((rows, 2), np.float32)], [])[0].tolist() == [-4, -6]
    assert len(separate.copied_in) > 2
    assert separate.waits == 2


def test_a_call_that_fails_still_waits_for_its_device(monkeypatch):
    separate = Separate()
    monkeypatch.setitem(device.DEVICES, "cpu", lambda: separate)
    with pytest.raises(InputError):
        InferenceSession(support.PAIR).run(None, {"a": [1, 2], "b": [1, 2, 3]})
    assert separate.waits == 1
