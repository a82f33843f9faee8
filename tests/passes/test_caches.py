import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.passes.caches import keep_caches_narrow
from tests.building import tensor


def test_only_the_tokens_in_use_are_widened():
    b = Builder()
    past, fresh, starts = tensor(1, 2, 100, 8, dtype=np.float16), tensor(1, 2, 1, 8), tensor(1, dtype=np.int64)
    present = b.append(b.cast(past, np.float32), fresh, starts, 100, "starts")
    graph = b.finish([past, fresh, starts], [b.cast(present, np.float16), b.slice(present, 2, 0, 7)])
    nodes = keep_caches_narrow(graph).nodes
    assert [node.output.shape[2] for node in nodes if isinstance(node.primitive, p.Map)] == [1, 7]
