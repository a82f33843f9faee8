"""What runs a chain when no kernel takes it whole."""

from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph.sizes import Dim


def _cost(task: CpuTask) -> Dim:
    """Each tensor between two layers is written, and read again."""
    layers = task.layers()
    estimates = [layer.cycles(cheapest.name) for layer in layers for _, cheapest in layer.candidates()[:1]]
    steps = sum((costs.STEP_CYCLES + cycles for cycles in estimates if cycles is not None), 0)
    inner_bytes = [layer.output.count * layer.output.dtype.itemsize for layer in layers[:-1]]
    return steps + 2 * sum((costs.traffic(count, task.target) for count in inner_bytes), 0)


@algorithm("unchained", p.Chain, _cost, writes_anywhere=True)
def unchained(task: CpuTask) -> None:
    """A chain is formed before its views are known. Where they turn out not to suit it, its layers run one by one."""
    for layer in task.layers():
        layer.emit()
