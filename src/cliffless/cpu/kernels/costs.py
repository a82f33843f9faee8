"""The pieces of a kernel's cost, in cycles of one core.

A cost is a size, so the driver can work it out in a run. It need only be right to some tens of percent, since it serves
to tell which algorithm suits a shape.
"""

from __future__ import annotations

from cliffless.codegen.targets import Target
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View

STEP_CYCLES = 150  # to work out a step's arguments and call it
MEMORY_BYTES_PER_CYCLE = 3.5  # that one core streams from memory while it computes
_CACHE_BYTES_PER_CYCLE = 16  # from L2
_COPIED_BYTES_PER_CYCLE = 8
_FRACTION = 256  # the steps of a rate, since sizes are whole numbers


def times(count: Dim, cycles_each: float) -> Dim:
    """`count` items at a rate that may have a fraction."""
    if cycles_each >= _FRACTION:
        return count * round(cycles_each)
    return count * max(round(cycles_each * _FRACTION), 1) // _FRACTION


def scaled(nominal_cycles: float, work: Dim) -> Dim:
    """An estimate that was made at the nominal shape, in proportion to `work` at the others."""
    if isinstance(work, int):
        return round(nominal_cycles)
    return times(work, nominal_cycles / max(sizes.nominal(work), 1))


def streaming(byte_count: Dim) -> Dim:
    """Reading what no cache holds, such as a network's weights."""
    return times(byte_count, 1 / MEMORY_BYTES_PER_CYCLE)


def streaming_weights(byte_count: Dim, target: Target) -> Dim:
    """`streaming`, to set against arithmetic, which is counted at two FMAs a cycle even where it is half as fast."""
    return streaming(byte_count // 2 if target.halves_vectors else byte_count)


def traffic(byte_count: Dim, target: Target) -> Dim:
    """A pass over tensors that were used just before, and so are still in L2 if they fit."""
    fits = sizes.less(byte_count, target.l2_bytes)
    return sizes.select(fits, byte_count // _CACHE_BYTES_PER_CYCLE, streaming(byte_count))


def copying(view: View) -> Dim:
    """A step that copies a tensor into another layout."""
    return STEP_CYCLES + view.count * view.dtype.itemsize // _COPIED_BYTES_PER_CYCLE


def overlapped(arithmetic: Dim, memory: Dim) -> Dim:
    """The shorter of the two is mostly hidden behind the longer."""
    return sizes.maximum(arithmetic, memory) + times(sizes.minimum(arithmetic, memory), 0.3)
