import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.formula import INT64
from tests.building import HEIGHT, WIDTH, fused_node, tensor
from tests.cpu.kernels.harness import Compiled, every_target


@every_target
def test_locates_as_many_set_flags_as_there_is_room_for(target):
    b, random = Builder(), np.random.default_rng(0)
    node = fused_node(b, b.emit(p.Locate(), [tensor(WIDTH, dtype=bool)], (HEIGHT,), INT64))
    kernel = Compiled(node, "locate", target)
    for width, density in (1, 1), (15, 0.5), (64, 1), (999, 0.02):
        mask = random.random(width) < density
        for room in mask.sum() // 2, mask.sum(), mask.sum() + 3:
            kernel.check({WIDTH: width, HEIGHT: int(room)}, arrays=[mask])
