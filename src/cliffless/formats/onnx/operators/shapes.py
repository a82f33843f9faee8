"""Constants, shapes, and operators that only rearrange elements."""

from __future__ import annotations

import numpy as np

from cliffless.formats.layers import arithmetic, movement
from cliffless.formats.onnx.context import Context, Floats, Ints, Strings, Tensor
from cliffless.formats.onnx.kinds import STRING, element_kind
from cliffless.formats.onnx.registry import operator
from cliffless.graph import sizes
from cliffless.graph.formula import BOOL
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim, Size


@operator("Constant", host="for strings", sets_kinds=True, ignores_unknown_attributes=True)
def constant_node(
    b: Context,
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_string: str | None = None,
    value_strings: Strings | None = None,
) -> Value:
    if tensor := value or sparse_value:
        return b.stored(tensor)
    for given, dtype in (value_int, "i8"), (value_ints, "i8"), (value_float, "f4"), (value_floats, "f4"):
        if given is not None:
            return constant(given, dtype)
    if value_string is not None:
        return b.strings([value_string], ())
    return b.fail("it has no value") if value_strings is None else b.strings(value_strings)


@operator("ConstantOfShape", sets_kinds=True)
def constant_of_shape(b: Context, shape: Value, *, value: Tensor | None = None) -> Value:
    fill = constant(0, np.float32) if value is None else b.stored(value)
    return b.as_kind(b.broadcast(b.reshape(fill, ()), b.dims(shape)), b.kind(fill))


@operator("EyeLike", sets_kinds=True)
def eye_like(b: Context, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    if x.rank != 2:
        b.fail(f"expected a matrix, got {x}")
    kind = element_kind(dtype) if dtype else b.kind(x)
    ones = b.map("equal", b.add(movement.positions(b, x.shape, 0), k), movement.positions(b, x.shape, 1))
    return b.as_kind(b.cast(ones, kind.storage), kind)


@operator("Range")
def number_range(b: Context, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    return arithmetic.number_range(b, start, limit, delta)


@operator("Identity", sets_kinds=True, takes_stored=True)
def identity(b: Context, x: Value) -> Value:
    return x


@operator("Shape")
def shape_of(b: Context, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.size_tensor(x.shape[start:end])


@operator("Size")
def size_of(b: Context, x: Value) -> Value:
    return b.scalar(x.count)


def _may_be_marker(dim: Dim) -> bool:
    """A size taken from shapes means itself. One that comes from data, or is chosen, may be 0 or -1 in any run."""
    atoms = sizes.atoms_of(dim)
    return any(atom.low < 0 and (atom.kind == "select" or atom.low < -sizes.LARGEST_AXIS) for atom in atoms)


@operator("Reshape")
def reshape(b: Context, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    dims = list(b.dims(shape))
    unsure = [not b.is_size(dim) and _may_be_marker(dim) for dim in dims]
    for axis, dim in enumerate(dims[: 0 if allowzero else x.rank]):
        if dim == 0 or unsure[axis]:
            dims[axis] = sizes.select(sizes.equal(dim, 0), x.shape[axis], dim)
    if any(unsure):
        open_ones = [sizes.equal(dim, -1) if doubt or dim == -1 else 0 for dim, doubt in zip(dims, unsure)]
        b.require(sizes.at_most(sum(open_ones, 0), 1), "shape {} has more than one -1", tuple(dims))
        given = sizes.product(sizes.select(is_open, 1, dim) for is_open, dim in zip(open_ones, dims))
        rest = sizes.floor_divide(x.count, given)
        dims = [sizes.select(is_open, rest, dim) for is_open, dim in zip(open_ones, dims)]
    return b.reshape(x, dims)


@operator("Flatten")
def flatten(b: Context, x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else b.axis(axis, x.rank)
    return b.reshape(x, (sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])))


@operator("Squeeze")
def squeeze(b: Context, x: Value, given: Value | None, *, axes: Ints = ()) -> Value:
    axes = b.integers(given or axes, "the axes to squeeze")
    if axes:
        return movement.squeeze(b, x, axes)
    ones = [sizes.equal(dim, 1) for dim in x.shape]
    unsure = [is_one for is_one in ones if isinstance(is_one, Size)]

    def assuming(guess: int) -> list[Value]:
        chosen = [guess if len(unsure) == 1 and is_one in unsure else is_one for is_one in ones]
        axes = [axis for axis, is_one in enumerate(chosen) if b.static(is_one, "the rank of its output")]
        return [b.as_kind(movement.squeeze(b, x, axes), b.kind(x))]

    # One open axis, mostly the batch, makes a branch. More would multiply the rest of the model, so they make variants.
    flag = b.size_tensor(unsure, (), BOOL) if len(unsure) == 1 else constant(True)
    return b.choose(flag, lambda: assuming(1), lambda: assuming(0))[0]


@operator("Unsqueeze")
def unsqueeze(b: Context, x: Value, given: Value | None, *, axes: Ints = ()) -> Value:
    return movement.unsqueeze(b, x, b.integers(given or axes, "the axes to add"))


@operator("Transpose", takes_stored=True)
def transpose(b: Context, x: Value, *, perm: Ints | None = None) -> Value:
    return b.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@operator("Expand")
def expand(b: Context, x: Value, shape: Value) -> Value:
    return b.broadcast(x, b.broadcast_shape(x.shape, b.dims(shape)))


@operator("Tile")
def tile(b: Context, x: Value, repeats: Value) -> Value:
    return movement.tile(b, x, b.dims(repeats))


@operator("Concat")
def concat(b: Context, *parts: Value, axis: int) -> Value:
    # ONNX Runtime passes over empty inputs whatever their other axes, and exporters rely on it.
    filled = [part for part in parts if part.count != 0]
    return b.concat(filled or parts, axis)


@operator("Split")
def split(
    b: Context, x: Value, given: Value | None, *, axis: int = 0, split: Ints = (), num_outputs: int | None = None
) -> list[Value]:
    count = len(b.wanted)
    lengths = b.dims(given or split)
    if not lengths and num_outputs is None:
        return movement.split_evenly(b, x, axis, count)
    if (len(lengths) or num_outputs) != count:
        b.fail(f"it has {count} outputs for {len(lengths) or num_outputs} parts")
    if not lengths:
        size = x.shape[b.axis(axis, x.rank)]
        length = sizes.ceil_divide(size, count)
        lengths = (*[length] * (count - 1), size - length * (count - 1))
    return movement.split(b, x, axis, lengths)


@operator("Slice")
def slice_node(
    b: Context,
    x: Value,
    given_starts: Value | None,
    given_ends: Value | None,
    given_axes: Value | None,
    given_steps: Value | None,
    *,
    starts: Ints = (),
    ends: Ints = (),
    axes: Ints | None = None,
) -> Value:
    first, last = b.dims(given_starts or starts), b.dims(given_ends or ends)
    steps = b.dims(given_steps or [1] * len(first))
    axes = [b.axis(axis, x.rank) for axis in b.integers(given_axes or axes or range(len(first)), "the axes to slice")]
    if not len(first) == len(last) == len(steps) == len(axes) == len(set(axes)):
        b.fail(f"starts {list(first)}, ends {list(last)} and steps {list(steps)} do not match axes {axes}")
    for axis, start, end, step in zip(axes, first, last, steps):
        x = movement.slice_clamped(b, x, axis, start, end, step)
    return x


@operator("Pad")
def pad(
    b: Context,
    x: Value,
    given: Value | None,
    fill: Value | None,
    axes: Value | None,
    *,
    mode: str = "constant",
    pads: Ints = (),
    value: float = 0.0,
) -> Value:
    widths = b.dims(given or pads)
    padded = b.integers(axes or range(x.rank), "the axes to pad")
    if len(widths) != 2 * len(padded):
        b.fail(f"expected two pads for each of {len(padded)} axes, got {list(widths)}")
    before: list[Dim] = [0] * x.rank
    after = list(before)
    for axis, first, last in zip(padded, widths, widths[len(padded) :]):
        before[b.axis(axis, x.rank)], after[axis] = first, last
    if b.choice("mode", mode, ("constant", "reflect", "edge", "wrap", "symmetric")) != "constant":
        return movement.pad_by_copying(b, x, before, after, mode)
    if fill is None or fill.count == 0:
        fill = b.strings([""], ()) if b.kind(x) == STRING else constant(value, x.dtype)
    return b.pad(x, before, after, fill)


@operator("DepthToSpace")
def depth_to_space(b: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    outermost = b.choice("mode", mode, ("DCR", "CRD")) == "CRD"
    image = movement.depth_to_space(b, movement.move_axis(b, x, 1, -1), blocksize, channels_outermost=outermost)
    return movement.move_axis(b, image, -1, 1)


@operator("SpaceToDepth")
def space_to_depth(b: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    outermost = b.choice("mode", mode, ("DCR", "CRD")) == "CRD"
    image = movement.space_to_depth(b, movement.move_axis(b, x, 1, -1), blocksize, channels_outermost=outermost)
    return movement.move_axis(b, image, -1, 1)
