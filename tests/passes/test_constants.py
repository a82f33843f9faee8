"""What depends on constants alone is computed once, or else explained."""

import numpy as np
import pytest

from cliffless import InferenceSession, InputError
from cliffless.compiler import pipeline
from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import AVX2, AVX512, NEON
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request
from cliffless.graph import primitives as p
from cliffless.passes.constants import Budget
from tests.session.support import assert_close, model, noise, program_of, reference

BYTES = np.random.default_rng(0).integers(-100, 100, (64, 64), np.int8)
SCALE = np.float32(0.01)


def product_with(nodes, size=64, **weights):
    return model(f"(float[2, {size}] x) => (float[2, {size}] y) {{ {nodes}  y = MatMul(x, w) }}", **weights)


def low_rank(size, rank):
    nodes = "update = MatMul(down, up)  scaled = Mul(update, scale)  w = Add(base, scaled)"
    factors = {"down": noise(size, rank, seed=1), "up": noise(rank, size, seed=2)}
    return product_with(nodes, size, base=noise(size, size), scale=SCALE, **factors)


def operators_run(session):
    return {operator for step in program_of(session).steps for _, operator in step["nodes"]}


def slow_reasons(session):
    return [step["reason"] for step in program_of(session).steps if step["slow"]]


SQUARED = """w = Loop(trips, go, start) <body = body (int64 i, bool c, float[64, 64] s) => (bool d, float[64, 64] t) {
    d = Identity(c)  u = MatMul(s, start)  t = Tanh(u)
}>"""
WEIGHTS = {
    "dequantised and scaled": lambda: product_with(
        "a = DequantizeLinear(q, scale)  b = Mul(a, a)  w = MatMul(b, a)", q=BYTES, scale=SCALE
    ),
    "low rank": lambda: low_rank(1024, 8),
    "deep product": lambda: low_rank(512, 256),
    "loop": lambda: product_with(SQUARED, trips=np.int64(3), go=np.bool_(True), start=noise(64, 64) / 8),
    "broadcast": lambda: product_with("w = Expand(row, shape)", 2100, row=noise(2100), shape=np.int64([2100, 2100])),
    "grown": lambda: product_with(
        "wide = Expand(row, shape)  w = Add(wide, column)",
        2100,
        row=noise(2100),
        column=noise(2100, 1),
        shape=np.int64([2100, 2100]),
    ),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_computed_weights_are_packed_when_compiling(name):
    source = WEIGHTS[name]()
    session = InferenceSession(source)
    (step,) = program_of(session).steps
    assert not step["slow"]
    feed = {"x": noise(*session.get_inputs()[0].shape)}
    assert_close(session.run(None, feed), reference(source, feed))


def test_weights_past_the_builders_allowance_are_still_computed(monkeypatch):
    monkeypatch.setattr("cliffless.graph.recorder.FOLDING_BYTES", 0)
    session = InferenceSession(product_with("w = DequantizeLinear(q, scale)", q=BYTES + 1, scale=SCALE))
    assert operators_run(session) == {"MatMul"}


def test_loops_and_branches_take_computed_constants_from_outside_and_compute_their_own():
    text = """(float[2, 64] x, int64 trips, bool flag) => (float[2, 64] y) {
        outer = DequantizeLinear(q, scale)
        y = Loop(trips, go, x) <body = body (int64 i, bool c, float[2, 64] s) => (bool d, float[2, 64] t) {
            d = Identity(c)
            inner = Sigmoid(outer)
            t = If(flag) <
                then_branch = one () => (float[2, 64] a) { own = DequantizeLinear(q, scale)  w = Mul(own, inner)
                                                           a = MatMul(s, w) },
                else_branch = other () => (float[2, 64] b) { b = MatMul(s, outer) }>
        }>
    }"""
    source = model(text, q=BYTES, scale=SCALE, go=np.bool_(True))
    session = InferenceSession(source)
    assert not operators_run(session) & {"DequantizeLinear", "Sigmoid", "Mul"}
    assert not any("pack" in step["kernel"] for step in program_of(session).steps)
    for flag in True, False:
        feed = {"x": noise(2, 64), "trips": np.array(2), "flag": np.array(flag)}
        assert_close(session.run(None, feed), reference(source, feed))


def test_computed_constants_are_the_same_for_every_target():
    def weights(target):
        graph = pipeline.compile_model(read_model(low_rank(512, 256), Request()), CpuBackend(target)).graph
        return graph.nodes[-1].inputs[1].constant.tobytes()

    assert weights(AVX2) == weights(AVX512) == weights(NEON)


def test_a_broadcast_that_no_product_packs_stays_a_stride():
    text = "(float[2100, 2100] x) => (float[2100, 2100] y) { wide = Expand(row, shape)  y = Add(x, wide) }"
    session = InferenceSession(model(text, row=noise(2100), shape=np.int64([2100, 2100])))
    assert len(program_of(session).weights) < 2**16
    assert not slow_reasons(session)


def test_a_result_past_the_limit_stays_in_the_run_and_is_called_slow():
    text = "(float[1] x) => (float[?, ?] y) { table = Mul(row, column)  y = Add(table, x) }"
    session = InferenceSession(model(text, row=noise(2**14), column=noise(2**14, 1)))
    (reason,) = slow_reasons(session)
    assert "node 'mul0' (Mul), since its 1,073,741,824 bytes are past the limit" in reason


def test_work_past_the_limit_stays_in_the_run_and_is_called_slow():
    session = InferenceSession(product_with(SQUARED, trips=np.int64(2**40), go=np.bool_(True), start=noise(64, 64)))
    assert any("its work is past the limit" in reason for reason in slow_reasons(session))


def test_only_the_results_that_the_run_needs_count_against_the_limit():
    chain = "  ".join(f"v{n + 1} = Neg(v{n})" for n in range(20))
    source = product_with(f"v0 = DequantizeLinear(q, scale)  {chain}  w = Neg(v20)", q=BYTES, scale=SCALE)
    budget = Budget(memory=2 * 4 * BYTES.size)
    graph = pipeline.compile_model(read_model(source, Request()), CpuBackend(AVX2), budget=budget).graph
    assert [node.primitive for node in graph.nodes] == [p.MatMul()]
    assert budget.memory == 4 * BYTES.size


def test_a_bad_index_among_constants_is_an_error_of_the_run():
    session = InferenceSession(product_with("w = Gather(table, rows)", table=noise(8, 64), rows=np.arange(64)))
    with pytest.raises(InputError, match="gather0"):
        session.run(None, {"x": noise(2, 64)})


def test_random_numbers_without_a_seed_are_drawn_in_each_run():
    session = InferenceSession(model("(float[9] x) => (float[9] y) { r = RandomUniform<shape=[9]>()  y = Add(x, r) }"))
    first, second = (session.run(None, {"x": noise(9)})[0] for _ in range(2))
    assert (first != second).any()


def test_weights_of_every_width_add_to_what_a_compile_may_spend():
    for weights in noise(256, 256), noise(256, 256).astype(np.float16):
        source = product_with("w = Cast<to=1>(stored)", 256, stored=weights)
        assert read_model(source, Request()).weight_bytes == weights.nbytes
