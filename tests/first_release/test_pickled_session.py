"""A session that the first release pickled still opens. That release wrote the file by running this one."""

import pickle
from pathlib import Path

import numpy as np

from cliffless import InferenceSession, SessionOptions
from tests.session.support import model

FILE = Path(__file__).with_name("session.pickle")


def test_a_pickled_session_keeps_its_model_and_its_options():
    session = pickle.loads(FILE.read_bytes())
    result, doubled = session.run(None, {"x": np.float32([-1, 2])})
    assert (result.tolist(), doubled.tolist()) == ([0, 4], [-2, 4])
    assert session.get_session_options().intra_op_num_threads == 1


if __name__ == "__main__":
    options = SessionOptions()
    options.intra_op_num_threads = 1
    options.extra_outputs = ["doubled"]
    text = "(float[N] x) => (float[N] y) { doubled = Add(x, x) y = Relu(doubled) }"
    FILE.write_bytes(pickle.dumps(InferenceSession(model(text), options)))
