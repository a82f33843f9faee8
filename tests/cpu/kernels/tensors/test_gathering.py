import numpy as np
import pytest

from cliffless.errors import InputError
from cliffless.graph.builder import Builder
from cliffless.graph.formula import INT64
from cliffless.plan.views import View
from tests.building import HEIGHT, WIDTH, fused_node, tensor
from tests.cpu.kernels.harness import Compiled, every_target, integers


@pytest.mark.parametrize("inner", [(), (45,), (2, 5)])
@every_target
def test_gather_and_resample_take_negative_indices(target, inner):
    b, x, indices = Builder(), tensor(3, 5, *inner), tensor(HEIGHT, 2, dtype=np.int64)
    Compiled(fused_node(b, b.gather(x, indices, 1)), "gather", target).check({HEIGHT: 900})
    Compiled(fused_node(b, b.resample(x, 1, indices, tensor(HEIGHT, 2))), "resample", target, gap=2).check(
        {HEIGHT: 900}
    )


@pytest.mark.parametrize("index", [5, -6, 2**62, -(2**63)])
@every_target
def test_an_index_out_of_range_fails_the_step(target, index):
    b = Builder()
    kernel = Compiled(fused_node(b, b.gather(tensor(5, 3), tensor(2, dtype=np.int64), 0)), "gather", target)
    with pytest.raises(InputError, match=str(index)):
        kernel.run([np.zeros((5, 3)), np.array([0, index])], {}, 1, at_end=True)


@pytest.mark.parametrize(("place", "count"), [(0, 1), (3, 40), (37, 39), (2500, 3000)])
@every_target
def test_a_bad_index_is_found_wherever_it_lies_among_vectors(target, place, count):
    b, indices = Builder(), np.zeros(count, np.int64)
    indices[place] = -6
    for name, build in ("gather", b.gather), ("gather_elements", b.gather_elements):
        kernel = Compiled(fused_node(b, build(tensor(5), tensor(WIDTH, dtype=np.int64), 0)), name, target)
        with pytest.raises(InputError, match="-6"):
            kernel.run([np.zeros(5), indices], {WIDTH: count}, 1, at_end=True)


@pytest.mark.parametrize(("inner", "dtype"), [((), np.float32), ((3,), np.uint8), ((2, WIDTH), np.int64)])
@every_target
def test_gathers_elements_along_any_axis(target, inner, dtype):
    b = Builder()
    result = b.gather_elements(tensor(3, 2, 5, *inner, dtype=dtype), tensor(3, 2, HEIGHT, *inner, dtype=np.int64), 2)
    kernel = Compiled(fused_node(b, result), "gather_elements", target, gap=1)
    for height, width in (1, 1), (13, 9), (1100, 2), (2, 700), (0, 3):
        kernel.check({HEIGHT: height, WIDTH: width})


@every_target
def test_expanded_indices_pick_whole_runs_without_being_copied(target):
    b, random = Builder(), np.random.default_rng(0)
    node = fused_node(b, b.gather_elements(tensor(2, 5, 45), tensor(2, HEIGHT, 45, dtype=np.int64), 1))
    views = [View.new((2, 5, 45), node.output.dtype), View.new((2, HEIGHT, 1), INT64).broadcast((2, HEIGHT, 45))]
    kernel = Compiled(node, "gather_elements", target, views=views)
    assert len(kernel.steps) == 1
    kernel.check({HEIGHT: 1500}, arrays=[integers(random, (2, 5, 45)), integers(random, (2, 1500, 1), np.int64)])


@pytest.mark.parametrize("gap", [0, 3])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@every_target
def test_gathers_runs_of_every_length(target, dtype, gap):
    b = Builder()
    result = b.gather(tensor(3, 5, 2, WIDTH, dtype=dtype), tensor(HEIGHT, dtype=np.int64), 1)
    kernel = Compiled(fused_node(b, result), "gather", target, gap=gap)
    for width in 1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 130:
        kernel.check({HEIGHT: 19, WIDTH: width})


@every_target
def test_elements_go_along_the_indices_where_the_inner_axes_hold_one(target):
    b = Builder()
    result = b.gather_elements(tensor(3, 5, WIDTH), tensor(3, HEIGHT, WIDTH, dtype=np.int64), 1)
    kernel = Compiled(fused_node(b, result), "gather_elements", target)
    for width, name in (1, "gather_elements_f32_runs"), (2, "gather_elements_f32_across"):
        assert kernel.taken({HEIGHT: 50, WIDTH: width}) == [name]
        kernel.check({HEIGHT: 50, WIDTH: width})


@every_target
def test_resamples_rows_of_any_length(target):
    b = Builder()
    result = b.resample(tensor(3, 5, WIDTH), 1, tensor(7, HEIGHT, dtype=np.int64), tensor(7, HEIGHT))
    kernel = Compiled(fused_node(b, result), "resample", target)
    for width in 1, 3, 16, 85:
        kernel.check({HEIGHT: 6, WIDTH: width})


@pytest.mark.parametrize(("shape", "steps"), [((HEIGHT,), 1), ((2, HEIGHT), 3)])
@every_target
def test_a_list_of_channels_is_gathered_straight_into_spaced_pixels(target, shape, steps):
    b = Builder()
    result = b.gather(tensor(3, 4, 5), tensor(*shape, dtype=np.int64), 2)
    kernel = Compiled(fused_node(b, result), "gather", target, gap=3)
    assert len(kernel.taken({HEIGHT: 21})) == steps
    kernel.check({HEIGHT: 21})


@every_target
def test_an_axis_that_keeps_its_length_is_copied_where_that_is_promised(target):
    b = Builder()
    result = b.gather(tensor(3, WIDTH), tensor(HEIGHT, dtype=np.int64), 1, copies_up_to=4)
    kernel = Compiled(fused_node(b, result), "gather", target)
    for width, height, name in (4, 4, "map_f32"), (5, 5, "gather_f32"), (4, 3, "gather_f32"):
        symbols = {WIDTH: width, HEIGHT: height}
        assert kernel.taken(symbols) == [name]
        kernel.check(symbols, arrays=[integers(np.random.default_rng(0), (3, width)), np.arange(height)])
