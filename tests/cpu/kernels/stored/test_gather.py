from dataclasses import replace

import numpy as np
import pytest

from cliffless.cpu.targets import host_target
from cliffless.errors import InputError
from cliffless.graph.builder import Builder
from cliffless.graph.stored import Coding
from tests.building import BATCH, fused_node, tensor
from tests.cpu.kernels.harness import Compiled, every_target
from tests.cpu.kernels.stored.matrices import stored, with_stored_weights

TABLES = {
    "4 bits": (Coding("unsigned", 4, 32), (70, 75), np.uint8, np.float16),
    "2 bits": (Coding("signed", 2, 16), (70, 40)),
    "8 bits": (Coding("unsigned", 8, 12), (70, 31), np.float32),
    "float16": (Coding("float", 16), (70, 43)),
    "bfloat16": (Coding("bfloat", 16), (70, 3)),
}


def lookup(table, is_tied):
    b = Builder()
    node = fused_node(b, with_stored_weights(b, b.gather(b.widen(stored(*table)), tensor(BATCH, dtype="i8"), 0)))
    return replace(node, primitive=replace(node.primitive, is_tied=is_tied))


@pytest.mark.parametrize("is_tied", [False, True], ids=["alone", "tied"])
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@every_target
def test_matches_numpy(target, table, is_tied):
    node = lookup(table, is_tied)
    arrays = [np.array([0, 69, -1, 17, -70, 64]), *(value.constant for value in node.inputs[1:])]
    Compiled(node, "lookup", target, gap=1).check({BATCH: 6}, arrays=arrays)


@pytest.mark.parametrize("index", [70, -71])
def test_an_index_outside_the_table_is_refused(index):
    kernel = Compiled(lookup(TABLES["4 bits"], is_tied=True), "lookup", host_target())
    with pytest.raises(InputError, match=str(index)):
        kernel.run([np.array([3, index])], {BATCH: 2}, 1, at_end=True)
