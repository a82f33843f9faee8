"""The spectra of audio models, and their complex numbers."""

from __future__ import annotations

from cliffless.formats.layers import fourier, movement
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.operators.elementwise import complex_number, complex_part
from cliffless.formats.tflite.registry import operator
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32
from cliffless.graph.model import Value


@operator("RFFT2D")
def real_spectrum(b: Importer, x: Value, lengths: Value) -> Value:
    height, width = b.sizes_in(lengths)
    if x.rank < 2 or x.dtype != FLOAT32:
        b.fail(f"expected float32 of at least two axes, got {x}")
    b.require(sizes.less(0, sizes.minimum(height, width)), "cannot transform {} by {} points", height, width)
    rows = movement.unsqueeze(b, fourier.fitted(b, fourier.fitted(b, x, -2, height), -1, width), [-1])
    pairs = fourier.transform(b, rows, width // 2 + 1)
    if height != 1:
        pairs = movement.move_axis(b, fourier.transform(b, movement.move_axis(b, pairs, -3, -2), height), -2, -3)
    return complex_number(b, movement.pick(b, pairs, -1, 0), movement.pick(b, pairs, -1, 1))


@operator("REAL")
def real_part(b: Importer, x: Value) -> Value:
    return complex_part(b, x, 0)


@operator("IMAG")
def imaginary_part(b: Importer, x: Value) -> Value:
    return complex_part(b, x, 1)


@operator("COMPLEX_ABS")
def magnitude(b: Importer, x: Value) -> Value:
    real, imaginary = real_part(b, x), imaginary_part(b, x)
    return b.map("sqrt", b.add(b.multiply(real, real), b.multiply(imaginary, imaginary)))
