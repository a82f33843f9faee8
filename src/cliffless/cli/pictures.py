"""Pictures as inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from cliffless.errors import InputError, UnsupportedError
from cliffless.measure.inputs.specs import Array, InputSpec, Shape

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Recipe:
    """How a picture becomes a tensor."""

    layout: str | None = None
    mean: str | None = None
    std: str | None = None
    bgr: bool = False


def load_picture(file: Path, spec: InputSpec, shape: Shape, recipe: Recipe) -> Array:
    """The picture is stretched to `shape`, or if that is empty, along the input's fixed axes."""
    try:
        from PIL import Image, ImageOps
    except ModuleNotFoundError as error:
        raise UnsupportedError("pictures need Pillow: install cliffless with its `images` extra") from error
    sizes = list(shape or [None if i in spec.free_axes else size for i, size in enumerate(spec.shape or ())])
    if len(sizes) not in (3, 4):
        raise InputError(f"{file} is a picture, which needs an input of 3 or 4 axes; the input is {spec}")
    last = _channels_last(sizes[-3:], spec, recipe.layout)
    height, width, channels = (size if isinstance(size, int) else 0 for size in _hwc(sizes[-3:], last))
    if (channels or 3) not in _MODES:
        raise InputError(f"{file} is a picture, which has 1, 3 or 4 channels; the input is {spec}")
    try:
        with Image.open(file) as opened:
            picture = ImageOps.exif_transpose(opened).convert(_MODES[channels or 3])
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the picture {file}: {error}") from error
    picture = picture.resize((width or picture.width, height or picture.height), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(picture))
    if recipe.bgr and pixels.shape[2] > 1:
        pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    values = _normalised(pixels, spec, recipe)
    values = values if last else values.transpose(2, 0, 1)
    batch = [size if isinstance(size, int) else 1 for size in sizes[:-3]]
    return np.ascontiguousarray(np.broadcast_to(values, (*batch, *values.shape)))


def _hwc(sizes: Sequence[object], last: bool) -> Sequence[object]:
    return sizes if last else [*sizes[1:], sizes[0]]


def _channels_last(sizes: Sequence[object], spec: InputSpec, layout: str | None) -> bool:
    if layout is not None:
        if layout.lower() not in ("nchw", "nhwc"):
            raise InputError(f"--layout {layout}: expected nchw or nhwc")
        return layout.lower() == "nhwc"
    if (sizes[0] in _MODES) == (sizes[-1] in _MODES):
        raise InputError(f"cannot tell which axis of {spec} holds the channels; give --layout nchw or nhwc")
    return sizes[-1] in _MODES


def _normalised(pixels: Array, spec: InputSpec, recipe: Recipe) -> Array:
    if not spec.dtype.startswith("float"):
        if recipe.mean or recipe.std or "int" not in spec.dtype:
            raise InputError(f"the input {spec} is not of floats: it takes integer pixels, without --mean or --std")
        return (pixels.astype(np.int16) - 128 * (spec.dtype == "int8")).astype(spec.dtype)
    mean = _per_channel(recipe.mean or "0", "--mean", pixels.shape[2])
    std = _per_channel(recipe.std or "1", "--std", pixels.shape[2])
    if not std.all():
        raise InputError("--std cannot be 0")
    # Model cards give both kinds, 0.485 and 127.5, and a number past 1 can only be on the scale of 0..255.
    scale = 1 if max(mean.max(), std.max()) > 1 else 255
    return np.asarray((pixels / scale - mean) / std, spec.dtype)


def _per_channel(text: str, option: str, channels: int) -> Array:
    try:
        numbers = [float(Fraction(part.strip())) for part in text.split(",")]
    except (ValueError, ArithmeticError):
        numbers = []
    if len(numbers) not in (1, channels):
        raise InputError(f"{option} {text}: expected one number, or one for each of {channels} channels")
    return np.array(numbers)
