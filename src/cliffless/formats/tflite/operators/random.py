"""Random numbers. With a seed they are LiteRT's own, from the Philox generator of Salmon and others (2011)."""

from __future__ import annotations

import math

import numpy as np

from cliffless.formats.layers import arithmetic, movement
from cliffless.formats.tflite import tensors, variables
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.registry import operator
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim, Shape

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_BLOCK = 4  # the 32-bit words that one value of the counter gives
_LEAST_UNIFORM = 1e-7  # keeps the logarithm in the Box-Muller transform finite
_BLOCKS_PER_SAMPLE = 512  # that MULTINOMIAL sets aside in each call, as TensorFlow does


def _halves(b: Importer, wide: Value) -> list[Value]:
    """The low and the high 32 bits."""
    return [b.cast(wide, np.uint32), b.cast(b.map("shift_right", wide, 32), np.uint32)]


def _philox(b: Importer, counter: list[Value], key: list[Value]) -> list[Value]:
    """Philox4x32-10: four random words from a counter of four and a key of two."""
    for _ in range(_ROUNDS):
        first_low, first_high = _halves(b, b.multiply(b.cast(counter[0], np.uint64), _MULTIPLIERS[0]))
        second_low, second_high = _halves(b, b.multiply(b.cast(counter[2], np.uint64), _MULTIPLIERS[1]))
        counter = [
            b.map("xor", b.map("xor", second_high, counter[1]), key[0]),
            second_low,
            b.map("xor", b.map("xor", first_high, counter[3]), key[1]),
            first_low,
        ]
        key = [b.add(word, step) for word, step in zip(key, _KEY_STEPS)]
    return counter


def _fresh_seed(b: Importer) -> list[Value]:
    """Four words that differ in every call."""
    name = f"{b.sources[0].name}/{len(b.nodes)}"
    (fractions,) = b.host("random_uniform", [b.size_tensor([4])], [(FLOAT32, [4])], seed=None, node=name)
    return movement.split_evenly(b, b.cast(b.multiply(fractions, 2**24), np.uint32), 0, 4)


def _random_words(b: Importer, count: Dim, blocks_passed: Dim | None = None) -> Value:
    """The next `count` words of the operator's stream, which then moves on by their blocks or by `blocks_passed`."""
    blocks = (count + _BLOCK - 1) // _BLOCK
    places = b.iota(blocks)
    if name := b.stream_name():
        seed = [constant(word) for word in np.array(variables.seeds(b.operator), "<i8").view("<u4")]
        places = b.add(places, b.variables[name])
        b.variables[name] = b.add(b.variables[name], b.scalar(blocks if blocks_passed is None else blocks_passed))
    else:
        seed = _fresh_seed(b)
    words = _philox(b, [*_halves(b, places), *seed[2:]], key=seed[:2])
    return b.slice(b.reshape(movement.stack(b, words, 1), [blocks * _BLOCK]), 0, 0, count)


def _uniform(b: Importer, words: Value) -> Value:
    """float32 from 0 up to 1, from the low 23 bits."""
    return b.multiply(b.cast(b.map("and", words, 2**23 - 1), FLOAT32), 2.0**-23)


def _columns(b: Importer, pairs: Value) -> tuple[Value, Value]:
    return movement.pick(b, pairs, -1, 0), movement.pick(b, pairs, -1, 1)


def _shape_in(b: Importer, shape: Value) -> Shape:
    dims = b.sizes_in(shape)
    b.require_sizes(dims)
    return dims


@operator("RANDOM_UNIFORM")
def random_uniform(b: Importer, shape: Value) -> Value:
    dims = _shape_in(b, shape)
    return b.reshape(_uniform(b, _random_words(b, sizes.product(dims))), dims)


@operator("RANDOM_STANDARD_NORMAL")
def random_normal(b: Importer, shape: Value) -> Value:
    """The Box-Muller transform turns each two uniform numbers into two normal ones."""
    dims = _shape_in(b, shape)
    count = sizes.product(dims)
    pairs = (count + 1) // 2
    first, second = _columns(b, b.reshape(_uniform(b, _random_words(b, 2 * pairs)), (pairs, 2)))
    radius = b.map("sqrt", b.multiply(b.map("log", b.map("max", first, _LEAST_UNIFORM)), -2))
    angle = b.multiply(second, 2 * math.pi)
    normal = movement.stack(b, [b.multiply(b.map(wave, angle), radius) for wave in ("sin", "cos")], 1)
    return b.reshape(b.slice(b.reshape(normal, [2 * pairs]), 0, 0, count), dims)


def _running_weights(b: Importer, logits: Value) -> Value:
    """The running sums of each row's exponentials, in float64. A logit that is not finite has no chance."""
    logits = b.cast(logits, np.float64)
    is_finite = b.map("less", b.map("abs", logits), math.inf)
    greatest = b.reduce("max", b.map("select", is_finite, logits, -math.inf), [1])
    weights = b.map("select", is_finite, b.map("exp", b.subtract(logits, greatest)), 0)
    return arithmetic.accumulate(b, "add", weights, 1)


@operator("MULTINOMIAL")
def multinomial(b: Importer, logits: Value, count: Value) -> Value:
    """For each row of logits, `count` classes drawn by their softmax."""
    b.expect_rank(2, logits)
    batch, classes = logits.shape
    (samples,) = _shape_in(b, count)
    b.require(sizes.less(0, classes), "there must be a class to draw")
    passed = batch * ((samples + _BLOCK - 1) // _BLOCK * _BLOCK) * _BLOCKS_PER_SAMPLE
    words = b.cast(_random_words(b, 2 * batch * samples, passed), INT64)
    high, low = _columns(b, b.reshape(words, (batch, samples, 2)))
    mantissas = b.map("or", b.map("shift_left", b.map("and", high, 2**20 - 1), 32), low)
    totals = _running_weights(b, logits)
    draws = b.multiply(b.multiply(b.cast(mantissas, np.float64), 2.0**-52), b.slice(totals, 1, classes - 1, 1))
    is_passed = b.map("less_equal", movement.unsqueeze(b, totals, [1]), movement.unsqueeze(b, draws, [2]))
    chosen = b.reduce("sum", b.cast(is_passed, INT64), [2], keep=False)
    return b.cast(chosen, tensors.storage(b.operator.outputs[0]))
