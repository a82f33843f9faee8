"""benchdnn convolution descriptors: one line of text that names a whole layer."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cliffless.errors import InputError

if TYPE_CHECKING:
    import onnx

    from cliffless.measure.inputs.specs import Array

_EXAMPLE = "mb1_ic32oc64_ih56kh3ph1"
_AXIS_LETTERS = "dhw"  # depth, height and width
_AXIS_FIELDS = "ioksdp"  # input, output, kernel, stride, dilation and pad
_KEYS = {"g", "mb", "ic", "oc"} | {field + axis for field in _AXIS_FIELDS for axis in _AXIS_LETTERS}
_MOST_DIGITS = 9  # so that every product of two fields fits in ONNX's 64 bits
_MOST_WEIGHTS = 2**29 - 2**20  # what fits in the 2 GiB of one ONNX file


@dataclass(frozen=True)
class SpatialAxis:
    """One spatial axis. A dilation of 0 is dense, and `pad` is the leading pad."""

    size: int
    output: int
    kernel: int
    stride: int
    dilation: int
    pad: int

    @property
    def trailing_pad(self) -> int:
        """The pad that makes the last window fit. It is negative if the input's end is never read."""
        reach = (self.kernel - 1) * (self.dilation + 1) + 1
        return (self.output - 1) * self.stride + reach - self.size - self.pad


@dataclass(frozen=True)
class Descriptor:
    """A convolution over one to three spatial axes. `str` gives its descriptor, with every field."""

    groups: int
    batch: int
    channels: int
    filters: int
    axes: tuple[SpatialAxis, ...]

    def __str__(self) -> str:
        text = f"g{self.groups}" if self.groups > 1 else ""
        text += f"mb{self.batch}_ic{self.channels}oc{self.filters}"
        for letter, axis in zip(_AXIS_LETTERS[-len(self.axes) :], self.axes):
            values = axis.size, axis.output, axis.kernel, axis.stride, axis.dilation, axis.pad
            text += "_" + "".join(f"{field}{letter}{value}" for field, value in zip(_AXIS_FIELDS, values))
        return text


def parse(text: str) -> Descriptor:
    """Read a descriptor, and fill in what it leaves out as benchdnn does."""
    try:
        fields = _read_fields(text)
        _check_fields(fields)
        layer = Descriptor(fields.get("g", 1), fields.get("mb", 2), fields["ic"], fields["oc"], _read_axes(fields))
        _check_size(layer)
    except ValueError as reason:
        raise InputError(f"convolution descriptor {text!r}: {reason}. An example is conv:{_EXAMPLE}") from None
    return layer


def _read_fields(text: str) -> dict[str, int]:
    fields: dict[str, int] = {}
    rest = text.strip().lstrip("_")
    while rest and not rest.startswith("n"):  # `n` begins the layer's name, which ends the descriptor
        match = re.match(r"([a-z]+)(-?\d+)_*", rest)
        if not match or match[1] not in _KEYS:
            raise ValueError(f"cannot read {rest!r}")
        key, digits = match.groups()
        if len(digits.lstrip("-")) > _MOST_DIGITS:
            raise ValueError(f"{key} has more than {_MOST_DIGITS} digits")
        if key in fields:
            raise ValueError(f"{key} is given twice")
        fields[key] = int(digits)
        rest = rest[match.end() :]
    return fields


def _check_fields(fields: dict[str, int]) -> None:
    for key, value in fields.items():
        least = 0 if key.startswith("d") else 1
        if value < least and not key.startswith("p"):  # a negative pad crops the input
            raise ValueError(f"{key} must be at least {least}")
    if "ic" not in fields or "oc" not in fields:
        raise ValueError("both ic and oc are needed")
    groups = fields.get("g", 1)
    if fields["ic"] % groups or fields["oc"] % groups:
        raise ValueError("ic and oc must be multiples of g")


def _read_axes(fields: dict[str, int]) -> tuple[SpatialAxis, ...]:
    """An axis that is left out is a copy of the one before it."""
    given = [letter for letter in _AXIS_LETTERS if any(field + letter in fields for field in _AXIS_FIELDS)]
    if not given:
        raise ValueError("an input size such as ih56 is needed")
    if given == ["d", "w"]:
        raise ValueError("ih is needed between id and iw")
    axes: list[SpatialAxis] = []
    for letter in _AXIS_LETTERS[_AXIS_LETTERS.index(given[0]) :]:
        axes.append(_read_axis(fields, letter) if letter in given else axes[-1])
    return tuple(axes)


def _read_axis(fields: dict[str, int], letter: str) -> SpatialAxis:
    own = {field: fields[field + letter] for field in _AXIS_FIELDS if field + letter in fields}
    if "i" not in own:
        raise ValueError(f"i{letter} is needed beside the other sizes of that axis")
    size = own["i"]
    kernel = own.get("k", 1)
    stride = own.get("s", 1)
    dilation = own.get("d", 0)
    reach = (kernel - 1) * (dilation + 1) + 1
    output = own.get("o", (size + 2 * own.get("p", 0) - reach) // stride + 1)
    deduced_pad = int(((output - 1) * stride + reach - size) / 2) if "o" in own else 0
    axis = SpatialAxis(size, output, kernel, stride, dilation, own.get("p", deduced_pad))
    if axis.output < 1:
        raise ValueError(f"the kernel does not fit in i{letter}")
    if min(axis.pad, axis.trailing_pad) <= -axis.size:
        raise ValueError(f"with a p{letter} of {axis.pad}, every window misses the input")
    return axis


def _check_size(layer: Descriptor) -> None:
    weights_in_a_filter = layer.channels // layer.groups * math.prod(axis.kernel for axis in layer.axes)
    if layer.filters * (weights_in_a_filter + 1) > _MOST_WEIGHTS:
        raise ValueError("its weights would not fit in an ONNX file")
    if any(max(axis.output, abs(axis.pad)) >= 10**_MOST_DIGITS for axis in layer.axes):
        raise ValueError(f"it leads to a size of more than {_MOST_DIGITS} digits")


def build(layer: Descriptor) -> onnx.ModelProto:
    """Return the layer as a model with seeded weights and a bias."""
    from onnx import TensorProto, helper, numpy_helper

    axes = layer.axes
    weights = _seeded_weights(layer)
    crop = _crop_operands(axes)
    nodes = [helper.make_node("Slice", ["input", *crop], ["cropped"], "crop")] if crop else []
    convolution = helper.make_node(
        "Conv",
        ["cropped" if crop else "input", *weights],
        ["output"],
        "conv",
        group=layer.groups,
        kernel_shape=[axis.kernel for axis in axes],
        strides=[axis.stride for axis in axes],
        dilations=[axis.dilation + 1 for axis in axes],
        pads=[max(axis.pad, 0) for axis in axes] + [max(axis.trailing_pad, 0) for axis in axes],
    )
    input_shape = [layer.batch, layer.channels, *(axis.size for axis in axes)]
    output_shape = [layer.batch, layer.filters, *(axis.output for axis in axes)]
    graph = helper.make_graph(
        [*nodes, convolution],
        str(layer),
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, output_shape)],
        [numpy_helper.from_array(array, name) for name, array in (weights | crop).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def _seeded_weights(layer: Descriptor) -> dict[str, Array]:
    import numpy as np

    rng = np.random.default_rng(0)
    filter_shape = (layer.channels // layer.groups, *(axis.kernel for axis in layer.axes))
    noise = rng.standard_normal((layer.filters, *filter_shape), np.float32)
    return {
        "weights": noise / np.float32(math.sqrt(math.prod(filter_shape))),
        "bias": rng.standard_normal(layer.filters, np.float32),
    }


def _crop_operands(axes: tuple[SpatialAxis, ...]) -> dict[str, Array]:
    """Return the operands of the Slice that stands for negative pads, which ONNX lacks, or none if none is needed."""
    import numpy as np

    starts = [max(-axis.pad, 0) for axis in axes]
    # Conv itself drops an end that is shorter than a stride.
    ends = [axis.size + (axis.trailing_pad if axis.trailing_pad <= -axis.stride else 0) for axis in axes]
    if not any(starts) and ends == [axis.size for axis in axes]:
        return {}
    return {"starts": np.array(starts), "ends": np.array(ends), "axes": np.arange(2, 2 + len(axes))}
