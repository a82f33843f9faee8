"""What leaves the GPU in the middle of a run: steps on the CPU, steps in NumPy, and sizes that come from data."""

import numpy as np
import pytest

import cliffless
from cliffless.graph.builder import Builder
from tests.building import HEIGHT, tensor, weights, window
from tests.cuda.harness import OnGpu, steps_off_the_gpu
from tests.cuda.models import on_gpu, program_of
from tests.formats.onnx.support import assert_close, floats, parse, peer_session, single, whole

pytestmark = pytest.mark.usefixtures("gpu")


def test_a_step_without_a_gpu_kernel_runs_on_the_cpu_between_copies():
    b = Builder()
    x = tensor(HEIGHT, 6, dtype=np.float64)
    matrix = weights(6, 6, dtype=np.float64)
    product = b.add(b.matmul(b.slice(b.concat([x, x], 1), 1, 0, 6, 2), matrix), 1)
    compiled = OnGpu(b, [x], b.concat([product, x], 1), b.add(b.slice(x, 0, 0, 1), matrix), falls_back=True)
    off = steps_off_the_gpu(compiled.compilation.program)
    assert (off[0], off[-1]) == ("copy_to_cpu", "copy_to_gpu")
    steps = [step for step in compiled.compilation.program.steps if step["kernel"] in off]
    assert all(step["slow"] for step in steps)
    assert "no kernel for this MatMul of float64" in steps[1]["reason"]
    for height in 1, 300, 7:
        compiled.check({HEIGHT: height})


def test_an_integer_convolution_with_its_scratch_and_packed_weights():
    b = Builder()
    x = tensor(1, HEIGHT, 9, 16, dtype=np.uint8)
    zeros = weights(dtype=np.uint8), weights(dtype=np.int8)
    result = b.convolve(x, weights(3, 3, 16, 8, dtype=np.int8), window(3), zeros=zeros)
    OnGpu(b, [x], result, falls_back=True).check({HEIGHT: 11})


@pytest.mark.parametrize(
    "case",
    [
        single("NonZero", whole(0, 2, 5, 4)),
        single("TopK", floats(3, 20), np.array([4]), fed=(0, 1), outputs=2),
        single("Unique", whole(0, 9, 30)),
        single("CumSum", floats(4, 5), np.int64(1)),
        single("StringConcat", np.array(["a", "b"], object), np.array(["c"], object)),
        single("Det", floats(2, 3, 3)),
    ],
    ids=lambda case: case[0].graph.node[0].op_type,
)
def test_other_operators_still_run(case):
    model, feeds = case
    assert_close(on_gpu(model).run(None, feeds), peer_session(model).run(None, feeds))


def test_an_error_on_the_cpu_is_raised():
    model, feeds = single("ScatterND", floats(4), np.array([[9]]), floats(1), fed=(0, 1))
    with pytest.raises(cliffless.InputError, match="out of range"):
        on_gpu(model).run(None, feeds)


def test_loops_and_branches_read_their_conditions_from_the_gpu():
    model = parse("""(float[n] x, int64 trips) => (float[?] last, float[?, ?] all) <bool yes = {1}> {
        last, all = Loop(trips, yes, x) <body = body
            (int64 trip, bool on, float[n] v) => (bool go, float[n] w, float[n] u)
            <float limit = {40}, float eight = {8}> {
            peak = ReduceMax <keepdims = 0> (v)
            go = Less(peak, limit)
            small = Less(peak, eight)
            w = If(small) <then_branch = a () => (float[n] p) { p = Add(v, v) },
                           else_branch = b () => (float[n] q) { q = Add(v, eight) }>
            u = Neg(v)
        }>
    }""")
    session = on_gpu(model)
    assert not steps_off_the_gpu(program_of(session))
    for length, trips in (3, 100), (8, 2):
        feeds = {"x": np.linspace(0, 1, length, dtype=np.float32), "trips": np.array(trips)}
        assert_close(session.run(None, feeds), peer_session(model).run(None, feeds), 0)
