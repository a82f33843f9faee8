import itertools
import operator
import random

import pytest

from cliffless.errors import ModelError
from cliffless.graph import sizes

# Each operation on sizes, with the same on plain integers.
OPERATIONS = [
    *[(operator.add, operator.add), (operator.sub, operator.sub), (operator.mul, operator.mul)] * 2,
    *[(sizes.floor_divide, lambda a, b: a // b if b else 2**40)] * 3,
    (sizes.minimum, min),
    (sizes.maximum, max),
    (sizes.less, operator.lt),
    (sizes.at_most, operator.le),
    (sizes.equal, operator.eq),
    (lambda a, b: sizes.select(sizes.less(a, 3), a, b), lambda a, b: a if a < 3 else b),
]
H, W = sizes.symbol("h"), sizes.symbol("w")


def test_simplified_expressions_keep_their_value_and_stay_within_their_bounds():
    draw, signed = random.Random(0), sizes.symbol("s", low=-50, high=50)
    for _ in range(1500):
        values = {H: draw.randrange(40), W: draw.randrange(3), signed: draw.randint(-50, 50)}
        pool = [*values.items(), *((n, n) for n in draw.sample(range(-4, 9), 3))]
        for _ in range(8):
            (symbolic, plain), (a, first), (b, second) = (
                draw.choice(OPERATIONS),
                draw.choice(pool[-3:]),
                draw.choice(pool),
            )
            dim, expected = symbolic(a, b), int(plain(first, second))
            if abs(expected) < 2**40:
                low, high = sizes.bounds(dim)
                assert low <= sizes.evaluate(dim, values) == expected <= high, (a, b, dim)
                pool.append((dim, expected))


def test_successive_strides_are_one_division():
    assert ((H + 1) // 2 + 1) // 2 == (H + 3) // 4
    assert (H * 4 + 3) // 4 == H


def test_a_product_has_one_form_in_any_order_even_when_too_large_to_expand():
    axes = [sizes.symbol("a") + sizes.symbol("b") + n for n in range(1, 6)]
    forms = {
        sizes.product(order[:cut]) * sizes.product(order[cut:])
        for order in itertools.permutations(axes)
        for cut in (1, 3)
    }
    assert [sizes.nominal(form) for form in forms] == [129 * 130 * 131 * 132 * 133]


def test_repeated_squaring_stays_small():
    dim = H + 1
    for _ in range(60):
        dim = dim * dim
    assert sizes.evaluate(dim, {H: 0}) == 1


def test_endless_nesting_is_refused():
    dim = H
    with pytest.raises(ModelError, match="nested past the limit"):
        for _ in range(1000):
            dim = sizes.maximum(dim * 2 - W, 0)


def test_a_size_has_no_truth_value():
    with pytest.raises(TypeError, match="known only at run time"):
        bool(sizes.less(H, W))


def test_bounds_see_through_division():
    assert sizes.bounds(H % 7) == sizes.bounds((7 - H % 7) % 7) == (0, 6)
    assert sizes.minimum(H // 2, H) == H // 2


def test_a_size_predates_a_mark_if_its_symbols_do():
    old, mark, new = (sizes.symbol(name) for name in ("old", "mark", "new"))
    assert sizes.predates(sizes.maximum(old // 3, 2) * old, mark)
    assert not sizes.predates(sizes.maximum((old + new) // 3, 2), mark)
