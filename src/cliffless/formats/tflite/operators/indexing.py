"""Slices, gathers and scatters."""

from __future__ import annotations

from cliffless.formats.layers import coordinates, movement
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.registry import operator
from cliffless.graph import sizes
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_FAR = 2**62


@operator("SLICE", raw=True)
def slice_block(b: Importer, x: Value, starts: Value, counts: Value) -> Value:
    """A count of -1 takes the rest of its axis."""
    for axis, start, count in zip(range(x.rank), b.sizes_in(starts), b.sizes_in(counts), strict=True):
        rest = x.shape[axis] - start
        x = b.slice(x, axis, start, count if b.is_size(count) else sizes.select(sizes.equal(count, -1), rest, count))
    return x


@operator("STRIDED_SLICE", 32, raw=True)
def strided_slice(
    b: Importer,
    x: Value,
    starts: Value,
    ends: Value,
    steps: Value,
    *,
    open_starts: int = 0,
    open_ends: int = 0,
    ellipsis: int = 0,
    new_axes: int = 0,
    dropped_axes: int = 0,
    ends_are_offsets: bool = False,
) -> Value:
    """Python's indexing. Each option has a bit for each entry of the index."""
    entries, axis = list(zip(b.sizes_in(starts), b.sizes_in(ends), b.sizes_in(steps), strict=True)), 0
    for index, (start, end, step) in enumerate(entries):
        bit = 1 << index
        if ellipsis & bit:
            axis = x.rank - sum(not new_axes >> later & 1 for later in range(index + 1, len(entries)))
        elif new_axes & bit:
            x, axis = movement.unsqueeze(b, x, [axis]), axis + 1
        elif dropped_axes & bit:
            start = 0 if open_starts & bit else start
            position = start if b.is_size(start) else start + sizes.less(start, 0) * x.shape[b.axis(axis, x.rank)]
            x = movement.pick(b, x, axis, position)
        else:
            far = sizes.select(sizes.less(step, 0), -_FAR, _FAR)
            start = sizes.select(sizes.less(step, 0), -1, 0) if open_starts & bit else start
            end = far if open_ends & bit else start + end if ends_are_offsets else end
            x, axis = movement.slice_clamped(b, x, axis, start, end, step), axis + 1
    return x


@operator("GATHER", 23)
def gather(b: Importer, x: Value, indices: Value, *, axis: int = 0, batch_axes: int = 0) -> Value:
    axis, batch_axes = b.axis(axis, x.rank), batch_axes + indices.rank * (batch_axes < 0)
    if not 0 <= batch_axes <= min(axis, indices.rank):
        b.fail(f"indices of {indices} cannot have {batch_axes} batch axes before axis {axis}")
    if not batch_axes:
        return b.gather(x, indices, axis)
    tuples = movement.unsqueeze(b, indices, [-1])
    taken = coordinates.gather_nd(b, movement.move_axis(b, x, axis, batch_axes), tuples, batch_axes)
    for skipped in range(axis - batch_axes):
        taken = movement.move_axis(b, taken, indices.rank + skipped, batch_axes + skipped)
    return taken


@operator("EMBEDDING_LOOKUP")
def look_up(b: Importer, indices: Value, table: Value) -> Value:
    return b.gather(table, indices, 0)


@operator("GATHER_ND", raw=True)
def gather_nd(b: Importer, x: Value, indices: Value) -> Value:
    return coordinates.gather_nd(b, x, indices)


@operator("ONE_HOT", 61)
def one_hot(b: Importer, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0) -> Value:
    (count,) = b.sizes_in(depth)
    return movement.one_hot(b, indices, count, axis, b.reshape(on, ()), b.reshape(off, ()))


@operator("WHERE", raw=True)
def where(b: Importer, x: Value) -> Value:
    return b.transpose(coordinates.non_zero(b, x), (1, 0))


@operator("SCATTER_ND", raw=True)
def scatter_nd(b: Importer, indices: Value, updates: Value, shape: Value) -> Value:
    zeros = b.broadcast(constant(0, updates.dtype), b.sizes_in(shape))
    return coordinates.scatter_nd(b, zeros, indices, updates, "add")


@operator("DYNAMIC_UPDATE_SLICE", raw=True)
def update_slice(b: Importer, x: Value, update: Value, starts: Value) -> Value:
    """A start is moved so that the update lies within `x`."""
    b.expect_rank(x.rank, update)
    spare = [whole - part for whole, part in zip(x.shape, update.shape)]
    for room in spare:
        b.require(sizes.at_most(0, room), "an update of {} does not fit in {}", update.shape, x.shape)
    before = [sizes.clamp(start, 0, room) for start, room in zip(b.sizes_in(starts), spare, strict=True)]
    return movement.overwrite(b, x, update, before)


@operator("REVERSE_SEQUENCE", 87, raw=True)
def reverse_sequence(b: Importer, x: Value, lengths: Value, *, time_axis: int = 0, batch_axis: int = 0) -> Value:
    axes = [b.axis(axis, x.rank) for axis in (time_axis, batch_axis)]
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    return b.transpose(
        coordinates.reverse_within(b, b.transpose(x, order), lengths, 0, 1), map(order.index, range(x.rank))
    )


@operator("MATRIX_SET_DIAG", raw=True)
def set_diagonal(b: Importer, x: Value, diagonal: Value) -> Value:
    rows, columns = x.shape[-2:]
    length = sizes.minimum(rows, columns)
    diagonal = b.assume_shape(diagonal, (*x.shape[:-2], length))
    none = (0,) * diagonal.rank
    row = movement.unsqueeze(b, b.pad(diagonal, none, (*none[1:], columns - length)), [-2])
    return b.map("select", b.map("equal", *(movement.positions(b, x.shape, axis) for axis in (-2, -1))), row, x)


@operator("MATRIX_DIAG", raw=True)
def diagonal_matrix(b: Importer, diagonal: Value) -> Value:
    return set_diagonal(b, b.broadcast(constant(0, diagonal.dtype), (*diagonal.shape, diagonal.shape[-1])), diagonal)
