"""Conversions between element types, with the rounding of those that the graph stores more widely."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.kinds import STRING, Kind, element_kind
from cliffless.formats.onnx.registry import operator
from cliffless.graph.formula import FLOAT32, INT32, DType
from cliffless.graph.model import Value


class _Format(NamedTuple):
    mantissa_bits: int
    least_exponent: int  # of a normal number
    largest: float
    overflow: float | None  # what too large a number becomes without saturation; None if it always saturates


_FORMATS = {
    "float8e4m3fn": _Format(3, -6, 448, math.nan),
    "float8e4m3fnuz": _Format(3, -7, 240, math.nan),
    "float8e5m2": _Format(2, -14, 57344, math.inf),
    "float8e5m2fnuz": _Format(2, -15, 57344, math.nan),
    "float6e2m3": _Format(3, 0, 7.5, None),
    "float6e3m2": _Format(2, -2, 28, None),
    "float4e2m1": _Format(1, 0, 6, None),
}
NARROW_INTEGERS = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}
_BIT_PATTERNS: dict[str, DType] = {"float16": np.dtype(np.float16), "bool": np.dtype(np.uint8)}
_EXPONENT_BITS = 0x7F800000


def convert(b: Context, x: Value, kind: Kind, *, saturate: bool = True, round_mode: str = "up") -> Value:
    source = b.kind(x)
    if source.name == kind.name:
        return x
    if STRING in (source, kind):
        function = "format_numbers" if kind == STRING else "parse_numbers"
        (x,) = b.host(function, [x], [(kind.storage, x.shape)], dtype=kind.storage.name)
        if kind == STRING:
            return b.as_kind(x, STRING)
    if kind.name in NARROW_INTEGERS:
        low, high = NARROW_INTEGERS[kind.name]
        x = b.add(b.map("and", b.subtract(b.cast(x, INT32), low), high - low), low)
    elif kind.name == "float16":
        x = b.cast(x, np.float16)
    elif kind.name == "bfloat16":
        x = _round_to_bfloat16(b, b.cast(x, FLOAT32))
    elif kind.name == "float8e8m0":
        x = _round_to_power(
            b, b.cast(x, FLOAT32), b.choice("round_mode", round_mode, ("up", "down", "nearest")), saturate
        )
    elif not kind.is_native:
        x = _round_to_format(b, b.cast(x, FLOAT32), kind.name, saturate)
    return b.as_kind(b.cast(x, kind.storage), kind)


def _round_to_bfloat16(b: Context, x: Value) -> Value:
    bits = b.bitcast(x, INT32)
    nudge = b.add(b.map("and", b.map("shift_right", bits, 16), 1), 0x7FFF)  # ties go to even
    return b.map("select", b.map("equal", x, x), b.bitcast(b.map("and", b.add(bits, nudge), -0x10000), FLOAT32), x)


def _round_to_format(b: Context, x: Value, name: str, saturate: bool) -> Value:
    mantissa_bits, least_exponent, largest, overflow = _FORMATS[name]
    power = b.bitcast(b.map("and", b.bitcast(x, INT32), _EXPONENT_BITS), FLOAT32)
    spacing = b.multiply(b.clip(power, 2.0**least_exponent, 2.0**20), 2.0**-mantissa_bits)
    rounded = b.multiply(b.map("round", b.divide(x, spacing)), spacing)
    if name.endswith("uz"):  # these have no negative zero
        rounded = b.map("select", b.map("equal", rounded, 0), 0, rounded)
    if overflow is None:  # nor do these have a NaN
        return b.map("select", b.map("equal", x, x), b.clip(rounded, -largest, largest), -0.0)
    if saturate:
        return b.clip(rounded, -largest, largest)
    return b.map("select", b.map("less", largest, b.map("abs", rounded)), b.multiply(rounded, overflow), rounded)


def _round_to_power(b: Context, x: Value, mode: str, saturate: bool) -> Value:
    nudge = {"up": 0x7FFFFF, "down": 0, "nearest": 0x400000}[mode]
    bits = b.bitcast(b.map("abs", x), INT32)
    power = b.bitcast(b.map("and", b.add(bits, nudge), _EXPONENT_BITS), FLOAT32)
    held = b.clip(power, 2.0**-127, 2.0**127)
    valid = b.map("equal", x, x) if saturate else b.map("and", b.map("equal", x, x), b.map("equal", held, power))
    return b.map("select", valid, held, math.nan)


@operator("Cast", host="to or from strings", sets_kinds=True, takes_stored=True)
def cast(b: Context, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return convert(b, x, element_kind(to), saturate=bool(saturate), round_mode=round_mode)


@operator("CastLike", host="to or from strings", sets_kinds=True, takes_stored=True)
def cast_like(b: Context, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return convert(b, x, b.kind(like), saturate=bool(saturate), round_mode=round_mode)


@operator("BitCast", sets_kinds=True)
def bit_cast(b: Context, x: Value, *, to: int) -> Value:
    source, kind = b.kind(x), element_kind(to)
    if not all(each.is_native or each.name in ("float16", "bfloat16") for each in (source, kind)):
        b.unsupported(f"reading the bits of {source} as {kind} is not supported")
    if source.name == "bfloat16":
        x = b.cast(
            b.map("shift_right", b.bitcast(convert(b, b.as_kind(x, Kind("float")), source), INT32), 16), np.int16
        )
    else:
        x = b.cast(x, _BIT_PATTERNS.get(source.name, x.dtype))
    if kind.name == "bfloat16":
        return b.as_kind(b.bitcast(b.map("shift_left", b.cast(b.bitcast(x, np.int16), INT32), 16), FLOAT32), kind)
    bits = b.bitcast(x, _BIT_PATTERNS.get(kind.name, kind.storage))
    return b.as_kind(b.cast(bits, kind.storage), kind)
