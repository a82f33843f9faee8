"""A network's first convolution, which scales the picture as it stages it. The scaled picture never exists whole."""

from __future__ import annotations

from cliffless.cpu.kernels import arithmetic
from cliffless.cpu.kernels.convolutions.direct import direct, direct_cost
from cliffless.cpu.kernels.convolutions.staging import MOST_PLANES
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.weights.operands import is_plain
from cliffless.graph import primitives as p
from cliffless.graph.formula import Formula, literal, operand
from cliffless.graph.sizes import Dim, nominal

_LONGEST_CONVERSION = 16  # in instructions, since blocks overlap and so convert some pixels twice


def _conversions(task: CpuTask) -> list[Formula] | None:
    """For a picture's scaling and the direct convolution after it, the scaling of each channel."""
    match task.layers():
        case [CpuTask(p.Map(formula), [raw, *others], image), convolution] if is_plain(convolution):
            channels = image.shape[-1]
        case _:
            return None
    by_channel = [view for view in others if view.count == view.shape[-1] == channels]
    arrays = [array for view in by_channel if (array := view.array) is not None]
    if len(arrays) < len(others) or raw.shape != image.shape or nominal(channels) > MOST_PLANES:
        return None
    if arithmetic.instructions(formula) > _LONGEST_CONVERSION:
        return None
    _, cheapest = convolution.candidates()[0]
    if cheapest.name != "direct":
        return None

    def conversion(channel: int) -> Formula:
        numbers = [literal(array.item(channel), array.dtype) for array in arrays]
        return formula.substitute([operand(0, raw.dtype), *numbers])

    return [conversion(channel) for channel in range(nominal(channels))]


def _cost(task: CpuTask) -> Dim | None:
    """The conversion hides in the copy that the convolution makes anyway."""
    return direct_cost(task.layers()[1]) if _conversions(task) else None


@algorithm("converting", p.Chain, _cost)
def converting(task: CpuTask) -> None:
    _, convolution = task.layers()
    direct(convolution, task.inputs[0], _conversions(task) or ())
