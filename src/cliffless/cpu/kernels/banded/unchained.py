"""What runs a chain when no kernel takes it whole."""

import math

from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p


@algorithm("unchained", p.Chain, lambda _: math.inf, writes_anywhere=True)
def unchained(task: CpuTask) -> None:
    """A chain is formed before its views are known. Where they turn out not to suit it, its layers run one by one."""
    for layer in task.layers():
        layer.emit()
