import numpy as np
import pytest

from cliffless.cpu.passes.attention import fuse_attention
from cliffless.cpu.passes.rotary import recognize_rotations
from cliffless.errors import InputError
from cliffless.formats.layers import movement
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.recorder import constant
from tests.building import compiled, kernels_of, run, tensor, weights
from tests.interpreter import interpret

BATCH, LENGTH, MASK_BATCH, MASK_LENGTH = (sizes.symbol(name, 4) for name in ("batch", "length", "rows", "columns"))
HEADS, DEPTH = 3, 8


class Layer(Builder):
    """Queries, keys and values by heads, and a mask whose axes are its own."""

    def __init__(self):
        super().__init__()
        self.inputs = [tensor(BATCH, LENGTH, 3, HEADS, DEPTH), tensor(MASK_BATCH, 1, 1, MASK_LENGTH)]
        packed, self.mask = self.transpose(self.inputs[0], (2, 0, 3, 1, 4)), self.inputs[1]
        self.query, key, self.value = (self.reshape(self.slice(packed, 0, i, 1), packed.shape[1:]) for i in range(3))
        self.key = self.transpose(key, (0, 1, 3, 2))

    def scores(self):
        return self.matmul(self.query, self.key)

    def mix(self, scores):
        return self.matmul(self.softmax(scores, -1), self.value)

    def folded(self, x):
        return self.reshape(x, (BATCH * HEADS, *x.shape[2:]))


def causal(b):
    allowed = b.map("less_equal", b.iota(LENGTH), b.reshape(b.iota(LENGTH), (LENGTH, 1)))
    return b.mix(b.add(b.map("select", allowed, b.divide(b.scores(), 3), -3e38), b.mask))


def as_pytorch_exports_it(b):
    found = b.softmax(b.add(b.matmul(b.multiply(b.query, 0.6), b.multiply(b.key, 0.6)), b.mask), -1)
    return b.matmul(b.map("select", b.map("not", b.map("equal", found, found)), 0, found), b.value)


def heads_in_the_batch(b, masked=True):
    scores = b.matmul(b.folded(b.query), b.folded(b.key))
    if masked:
        scores = b.add(b.reshape(scores, (BATCH, HEADS, LENGTH, LENGTH)), b.mask)
        scores = b.reshape(scores, (BATCH * HEADS, LENGTH, LENGTH))
    return b.matmul(b.softmax(scores, -1), b.folded(b.value))


def shared_keys(b):
    key, value = (b.slice(x, 1, 0, 1) for x in (b.key, b.value))
    return b.matmul(b.softmax(b.matmul(b.query, key), -1), value)


def grouped_heads(b):
    def repeated(x):
        return movement.repeat(b, x, (1, 2, 1, 1))

    query, key = b.concat([b.query, b.map("tanh", b.query)], 1), repeated(b.transpose(b.key, (0, 1, 3, 2)))
    scores = b.add(b.matmul(query, b.transpose(key, (0, 1, 3, 2))), b.add(b.mask, weights(2 * HEADS, 1, 1)))
    return b.matmul(b.softmax(b.multiply(scores, weights(2 * HEADS, 1, 1)), -1), repeated(b.value))


def turned(b, x, sign=-1):
    angles = b.multiply(b.reshape(b.cast(b.iota(LENGTH), np.float32), (LENGTH, 1)), weights(DEPTH))
    first, second = (b.slice(x, 3, start, DEPTH // 2) for start in (0, DEPTH // 2))
    across = b.concat([b.map("neg", second), first] if sign < 0 else [b.map("neg", first), second], 3)
    return b.add(b.multiply(x, b.map("cos", angles)), b.multiply(across, b.map("sin", angles)))


def as_optimum_exports_it(b, sign=-1):
    """The mask is made as a square, stretched over the batch, and cut to the keys' length."""
    earlier = b.map("less_equal", b.iota(LENGTH + 1), b.reshape(b.iota(LENGTH), (LENGTH, 1)))
    earlier = b.slice(b.broadcast(earlier, (BATCH, 1, LENGTH, LENGTH + 1)), 3, 0, LENGTH)
    present = b.map("less", b.broadcast(b.mask, (BATCH, 1, LENGTH, LENGTH)), 1)
    bias = b.map("select", b.map("and", earlier, present), constant(0, np.float32), -3e38)
    key = b.transpose(turned(b, b.transpose(b.key, (0, 1, 3, 2)), sign), (0, 1, 3, 2))
    return b.mix(b.add(b.matmul(turned(b, b.query, sign), key), bias))


def with_sinks(b, kept=0):
    sinks = b.broadcast(weights(HEADS, 1, 1), (BATCH, HEADS, LENGTH, 1))
    found = b.softmax(b.concat([b.scores(), sinks], 3), -1)
    return b.matmul(b.slice(found, 3, kept, LENGTH), b.value)


FUSED = {
    "sinks": with_sinks,
    "optimum": as_optimum_exports_it,
    "grouped heads": grouped_heads,
    "bare": lambda b: b.mix(b.scores()),
    "scaled and masked": lambda b: b.mix(b.add(b.divide(b.scores(), 3), b.mask)),
    "causal": causal,
    "soft cap": lambda b: b.mix(b.multiply(b.map("tanh", b.divide(b.scores(), 2)), 2)),
    "scores read twice": lambda b: b.mix(b.map("max", scores := b.scores(), b.multiply(scores, 0.1))),
    "head mask": lambda b: b.matmul(b.multiply(b.softmax(b.scores(), -1), weights(HEADS, 1, 1)), b.value),
    "scale from data": lambda b: b.mix(b.multiply(b.scores(), b.reduce("max", b.mask, range(4)))),
    "pytorch": as_pytorch_exports_it,
    "heads in the batch": lambda b: heads_in_the_batch(b, masked=False),
    "heads unfolded for the mask": heads_in_the_batch,
    "shared keys": shared_keys,
}


def feeds(batch, length, mask_batch, mask_length):
    random = np.random.default_rng(0)
    shapes = (batch, length, 3, HEADS, DEPTH), (mask_batch, 1, 1, mask_length)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def graph_of(build):
    b = Layer()
    results = build(b)
    return b.finish(b.inputs, results if isinstance(results, list) else [results])


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize("build", FUSED.values(), ids=FUSED)
def test_each_spelling_of_attention_is_one_step(build):
    graph = graph_of(build)
    compilation = compiled(graph)
    assert kernels_of(compilation).count("attention") == 1
    assert not {"matmul", "softmax", "pack"} & set(kernels_of(compilation))
    for shape in [(2, 9, 2, 9), (2, 21, 1, 1), (1, 1, 1, 1), (0, 5, 1, 5), (2, 0, 2, 1)]:
        assert_same(run(compilation, *feeds(*shape)), interpret(graph, feeds(*shape)))


def test_a_mask_may_stretch_the_batch_or_be_refused_at_run_time():
    graph = graph_of(FUSED["scaled and masked"])
    compilation = compiled(graph)
    assert_same(run(compilation, *feeds(1, 7, 3, 7)), interpret(graph, feeds(1, 7, 3, 7)))
    for shape in [(2, 7, 3, 7), (1, 7, 1, 6), (1, 1, 1, 6)]:
        with pytest.raises(InputError, match="cannot"):
            run(compilation, *feeds(*shape))


def test_keys_and_values_that_a_group_of_heads_shares_are_not_copied():
    (node,) = [
        node for node in fuse_attention(graph_of(grouped_heads)).nodes if isinstance(node.primitive, p.Attention)
    ]
    assert [x.shape[1:3] for x in node.inputs[:3]] == [(HEADS, 2)] * 3


def without_the_last_key(b):
    found = b.softmax(b.scores(), -1)
    return b.matmul(b.slice(found, 3, 0, LENGTH - 1), b.slice(b.value, 2, 0, LENGTH - 1))


def masks_in_two_frames(b):
    scores = b.add(b.folded(b.multiply(b.scores(), weights(HEADS, 1, 1))), b.cast(b.iota(LENGTH), np.float32))
    return b.matmul(b.softmax(scores, -1), b.folded(b.value))


LEFT_ALONE = {
    "weights are an output": lambda b: [b.matmul(found := b.softmax(b.scores(), -1), b.value), found],
    "scores are an output": lambda b: [b.mix(b.add(scores := b.scores(), b.mask)), scores],
    "softmax over queries": lambda b: b.matmul(b.softmax(b.scores(), 2), b.value),
    "the sink has a value": lambda b: with_sinks(b, kept=1),
    "a key is dropped": without_the_last_key,
    "masks in two frames": masks_in_two_frames,
    "constant keys": lambda b: b.matmul(
        b.softmax(b.matmul(b.query, weights(DEPTH, DEPTH)), -1), constant(np.eye(DEPTH, dtype=np.float32))
    ),
}


@pytest.mark.parametrize("build", LEFT_ALONE.values(), ids=LEFT_ALONE)
def test_what_only_looks_like_attention_is_left_alone(build):
    graph = graph_of(build)
    rewritten = fuse_attention(graph)
    assert not any(isinstance(node.primitive, p.Attention) for node in rewritten.nodes)
    assert_same(interpret(rewritten, feeds(2, 9, 2, 9)), interpret(graph, feeds(2, 9, 2, 9)))


@pytest.mark.parametrize(("sign", "count"), [(-1, 1), (1, 0)])
def test_only_a_true_rotation_joins_the_kernel(sign, count):
    nodes = fuse_attention(recognize_rotations(graph_of(lambda b: as_optimum_exports_it(b, sign)))).nodes
    assert sum(isinstance(node.primitive, p.Rotate) for node in nodes) == count  # the keys'
    assert sum(bool(getattr(node.primitive, "rotation", None)) for node in nodes) == count


@pytest.mark.parametrize("spelling", ["scaled and masked", "causal", "optimum"])
def test_memory_grows_with_the_length_and_not_with_its_square(spelling):
    compilation = compiled(graph_of(FUSED[spelling]))
    short, long = (compilation.arena_bytes([(1, n, 3, HEADS, DEPTH), (1, 1, 1, n)], 1) for n in (1000, 10_000))
    assert long <= 10.5 * short
