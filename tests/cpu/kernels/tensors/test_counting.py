from cliffless.graph.builder import Builder
from tests.building import WIDTH, fused_node
from tests.cpu.kernels.harness import Compiled, every_target


@every_target
def test_counting_and_sizes(target):
    b = Builder()
    Compiled(fused_node(b, b.iota(WIDTH)), "iota", target).check({WIDTH: 19})
    Compiled(fused_node(b, b.size_tensor([WIDTH, 3, WIDTH // 2, 1], (2, 2))), "sizes", target, gap=1).check({WIDTH: 19})
