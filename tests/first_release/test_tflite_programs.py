"""The .cliff files that the first release made of TFLite models still act as LiteRT does on those models."""

import numpy as np
import pytest

from cliffless import InferenceSession, InputError, Interpreter
from tests.formats.tflite.writing import invoke, noise, reference


def both(stored, name):
    interpreters = Interpreter(stored / f"{name}.cliff"), reference((stored / f"{name}.tflite").read_bytes())
    for interpreter in interpreters:
        interpreter.allocate_tensors()
    return interpreters


@pytest.mark.parametrize("call", ["get_input_details", "get_output_details", "get_signature_list"])
@pytest.mark.parametrize("name", ["lite_quantized", "lite_signatures"])
def test_details_are_kept(stored, name, call):
    ours, theirs = both(stored, name)
    np.testing.assert_equal(getattr(ours, call)(), getattr(theirs, call)())


@pytest.mark.parametrize("batch", [1, 5])
def test_a_quantized_layer_is_within_a_step_at_any_batch(stored, batch):
    """LiteRT rounds ties another way."""
    image = noise((batch, 6, 6, 4), np.int8, -40, 40)
    (steps, real), (expected, _) = (invoke(each, [image]) for each in both(stored, "lite_quantized"))
    assert steps.dtype == np.int8
    assert len(np.unique(expected)) > 50
    np.testing.assert_allclose(steps.astype(int), expected.astype(int), atol=1, strict=True)
    np.testing.assert_array_equal(real, (steps.astype(np.float32) - 5) * 0.25, strict=True)


def test_the_first_signature_runs_by_its_names(stored):
    interpreter = Interpreter(stored / "lite_signatures.cliff")
    results = interpreter.get_signature_runner("subtract")(x0=np.float32([1, 2, 3, 4]), x1=np.float32([10]))
    assert {name: array.tolist() for name, array in results.items()} == {"y0": [-9, -8, -7, -6]}


@pytest.mark.parametrize(("name", "shape"), [("lite_variable", (2, 5, 3)), ("lite_resources", (2,))])
def test_each_run_starts_from_the_first_values_of_the_variables(stored, name, shape):
    session, x = InferenceSession(stored / f"{name}.cliff"), noise(shape)
    expected = invoke(reference((stored / f"{name}.tflite").read_bytes()), [x])
    for _ in range(2):
        np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: x}), expected, atol=1e-5)


def test_what_a_file_does_not_hold_is_refused(stored):
    """It has the code of one subgraph, and no way to pass state on."""
    with pytest.raises(InputError, match="cannot run subgraph 1"):
        Interpreter(stored / "lite_signatures.cliff").get_signature_runner("negate")
    for name in "lite_variable", "lite_resources":
        with pytest.raises(InputError, match="cannot keep state"):
            Interpreter(stored / f"{name}.cliff")
