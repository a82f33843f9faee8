"""Checks what a caller feeds, and turns it into the arrays that generated code reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cliffless.errors import InputError
from cliffless.runtime import boundary
from cliffless.runtime.program import Array, Json
from cliffless.session.values import OrtValue, numpy_type


def check_names(ports: Sequence[Json], feed: object) -> None:
    names = [port["name"] for port in ports]
    listed = ", ".join(map(repr, names)) or "none"
    if not isinstance(feed, Mapping):
        raise InputError(f"the inputs must be a dict of arrays by name ({listed}), got {type(feed).__name__}")
    if unknown := [name for name in feed if name not in names]:
        raise InputError(f"the model has no input {unknown[0]!r}. Its inputs are {listed}")
    if missing := [port for port in ports if port["name"] not in feed and not port["type"].startswith("optional")]:
        wanted = ", ".join(f"{port['name']!r} ({port['type']}, {_declared(port)})" for port in missing)
        raise InputError(f"the feed lacks the input {wanted}; add it")


def _declared(port: Json) -> str:
    if port["shape"] is None:
        return "any shape"
    return f"shape [{', '.join('?' if size is None else str(size) for size in port['shape'])}]"


def as_array(port: Json, value: Any, objects: list[Any]) -> Array:
    """A C-contiguous array of the port's type. `value` is copied only if it has to be, and is never changed."""
    name = port["name"]
    if isinstance(value, OrtValue):
        value = value.numpy()
    if "codec" in port["details"]:
        try:
            return np.asarray(boundary.encode(port["details"], value, objects), order="C")
        except (ValueError, TypeError) as error:
            raise InputError(f"input {name!r} ({port['type']}): {error}") from error
    dtype = np.dtype(port.get("dtype") or numpy_type(port["type"]))
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"input {name!r} cannot be read as an array of {dtype}: {error}") from error
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        return _from_python(name, array, dtype)
    if array.dtype.newbyteorder("=") != dtype:
        if not isinstance(value, np.ndarray) and array.dtype.kind in "OSU":
            raise InputError(f"input {name!r} must be an array of {dtype}, got {type(value).__name__}")
        cure = "bool" if dtype.kind == "b" else f"np.{dtype}"
        raise InputError(f"input {name!r} must be {dtype}, got {array.dtype}; convert it with .astype({cure})")
    try:
        return np.asarray(array, dtype, order="C")
    except MemoryError as error:
        raise InputError(f"there is no memory for a contiguous copy of input {name!r}: {error}") from error


def _from_python(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """Python's numbers have no width, so they take the port's type where they fit in it."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"input {name!r} must hold numbers of type {dtype}, got {array.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
    if dtype.kind != "f" and not np.array_equal(converted, array):
        raise InputError(f"input {name!r} must be {dtype}, and holds a value that this type cannot represent")
    return converted


def with_checked_shape(port: Json, array: Array) -> Array:
    name, dims, shape = port["name"], port["dims"], array.shape
    if not dims and shape == (1,):  # onnxruntime takes this for a scalar, and programs rely on it
        return array.reshape(())
    if len(shape) != len(dims):
        cure = f"; add the batch axis with {name}[None]" if len(shape) == len(dims) - 1 and shape else "; reshape it"
        raise InputError(f"input {name!r} must have {len(dims)} axes ({_declared(port)}), got {list(shape)}{cure}")
    for axis, (size, fixed) in enumerate(zip(shape, dims)):
        if fixed is not None and size != fixed:
            reordered = None not in dims and sorted(shape) == sorted(dims)
            raise InputError(
                f"input {name!r} must have {fixed} along axis {axis} ({_declared(port)}), got {list(shape)};"
                f" {'transpose' if reordered else 'resize or transpose'} it"
            )
    return array
