import numpy as np
import pytest

from cliffless.errors import InputError
from cliffless.graph.builder import Builder
from tests.building import HEIGHT, WIDTH, fused_node, tensor
from tests.kernels.harness import Compiled, every_target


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


@every_target
def test_counting_and_sizes(target):
    b = Builder()
    Compiled(fused_node(b, b.iota(WIDTH)), "iota", target).check({WIDTH: 19})
    Compiled(fused_node(b, b.size_tensor([WIDTH, 3, WIDTH // 2, 1], (2, 2))), "sizes", target, gap=1).check({WIDTH: 19})
