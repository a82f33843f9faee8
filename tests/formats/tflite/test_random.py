import numpy as np
import pytest

import cliffless
from tests.formats.tflite.writing import T, fed, ints, invoke, noise, op, reference, scalar, write

SEEDS = {"seed": -(2**40) - 5, "seed2": 2**33 + 7}
LOGITS = noise((3, 9))
LOGITS[0, :3] = -np.inf, np.nan, np.inf
SEEDED = {
    "uniform": op("RANDOM_UNIFORM", [ints(3, 7, is_fed=True)], None, "Random", **SEEDS),
    "normal": op("RANDOM_STANDARD_NORMAL", [ints(5, 201)], None, "Random", **SEEDS),
    "multinomial": op("MULTINOMIAL", [T(data=LOGITS, fed=True), scalar(51)], np.int64, "Random", **SEEDS),
}


def calls(interpreter, arrays, count):
    results = invoke(interpreter, arrays)
    for _ in range(count - 1):
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.array(results)


@pytest.mark.parametrize("name", SEEDED)
def test_a_seed_gives_the_numbers_of_litert_call_after_call(name):
    data, arrays = write([SEEDED[name]]), [tensor.data for tensor in SEEDED[name].inputs if tensor.fed]
    ours, theirs = calls(cliffless.Interpreter(model_content=data), arrays, 3), calls(reference(data), arrays, 3)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * (name == "normal"), strict=True)
    assert (ours[0] != ours[1]).any()


def test_a_session_starts_every_call_from_the_seed():
    data, shape = write([SEEDED["uniform"]]), np.int32([2, 3])
    session = cliffless.InferenceSession(data)
    for _ in range(2):
        np.testing.assert_array_equal(session.run(None, {"t0": shape}), invoke(reference(data), [shape]))


def test_without_a_seed_every_operator_and_call_draws_other_numbers():
    operators = [op("RANDOM_UNIFORM", [ints(20_000)]) for _ in range(2)]
    session = cliffless.InferenceSession(write((operators, [], [each.outputs[0] for each in operators])))
    draws = np.array(session.run(None, {}) + session.run(None, {}))
    # Each bound is about ten standard deviations.
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.07)
    np.testing.assert_allclose(np.histogram(draws, 10, (0, 1))[0], 8000, atol=850)


def test_a_seeded_operator_in_a_loop_draws_other_numbers_on_every_trip():
    def carried():
        return [fed(dtype=np.int32), fed(8), fed(8)]

    tested, (trip, last, earlier), start = carried(), carried(), carried()
    go_on = op("LESS", [tested[0], scalar(2)], np.bool_)
    body = [op("ADD", [trip, scalar(1)], np.int32), op("RANDOM_UNIFORM", [ints(8)], None, "Random", **SEEDS)]
    loop = op("WHILE", start, [T(np.int32), T(), T()], "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    results = [*body[0].outputs, *body[1].outputs, last]
    data = write([loop], ([go_on], tested, go_on.outputs), (body, [trip, last, earlier], results))
    zeros = np.zeros(8, np.float32)
    _, second, first = invoke(cliffless.Interpreter(model_content=data), [np.array(0, np.int32), zeros, zeros])
    assert first.any() and (first != second).any()
