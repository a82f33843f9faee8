"""Lists the positions that a mask sets."""

from __future__ import annotations

import operator

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.registers import split
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import INT64
from cliffless.graph.sizes import Dim

_FLAGS_AT_ONCE = 16  # which are passed over together if none is set


def _cost(task: CpuTask) -> Dim:
    flag_count = task.inputs[0].count
    in_busy_groups = sizes.minimum(flag_count, task.output.count * _FLAGS_AT_ONCE)
    return costs.STEP_CYCLES + flag_count // _FLAGS_AT_ONCE + 2 * in_busy_groups


@algorithm("locate", p.Locate, _cost)
def locate(task: CpuTask) -> None:
    """Within a group of flags no branch depends on the data: each position is stored, and kept only if it is set."""
    mask = task.dense(task.inputs[0])
    kernel = task.kernel()
    flags = kernel.pointer(mask).as_type(np.uint8)
    results = kernel.pointer(task.output)
    room = kernel.argument(task.output.count)
    spare = kernel.stack(INT64, 1)  # takes the stores that find no room
    found = Variable(kernel.index(0))
    for low, high, wide in widths(kernel.argument(mask.count), (_FLAGS_AT_ONCE, 1)):
        with kernel.loop(low, high, wide) as first:
            group = (flags + first).load(wide)
            merged = operator.or_(*split(group.bitcast(INT64), 2)) if wide > 1 else group
            with kernel.when(~merged.equals(0)):
                count = found.value
                for lane in range(wide):
                    (results + count).only_if(count < room, spare).store(first + lane)
                    count += group.lane(lane).to(np.bool_).to(INT64)
                found.value = count
    with kernel.loop(found.value, room) as place:
        results[place] = 0
    task.add(kernel, 1, "lists the positions that a mask sets", flops=mask.count)
