"""benchdnn convolution descriptors: one line of text that names a whole layer."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cliffless.errors import InputError

if TYPE_CHECKING:
    import onnx

_EXAMPLE = "mb1_ic32oc64_ih56kh3ph1"
_AXIS_FIELDS = "ioksdp"
_KEYS = {"g", "mb", "ic", "oc"} | {field + axis for field in _AXIS_FIELDS for axis in "dhw"}
_MOST_DIGITS = 9  # so that every product of two fields fits in ONNX's 64 bits
_MOST_WEIGHTS = 2**29 - 2**20  # what fits in the 2 GiB of one ONNX file


@dataclass(frozen=True)
class Axis:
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
        return (self.output - 1) * self.stride + (self.kernel - 1) * (self.dilation + 1) + 1 - self.size - self.pad


@dataclass(frozen=True)
class Convolution:
    """A convolution over one to three spatial axes. `str` gives its descriptor, with every field."""

    groups: int
    batch: int
    channels: int
    filters: int
    axes: tuple[Axis, ...]

    def __str__(self) -> str:
        text = f"g{self.groups}" * (self.groups > 1) + f"mb{self.batch}_ic{self.channels}oc{self.filters}"
        for letter, axis in zip("dhw"[-len(self.axes) :], self.axes):
            values = axis.size, axis.output, axis.kernel, axis.stride, axis.dilation, axis.pad
            text += "_" + "".join(f"{field}{letter}{value}" for field, value in zip(_AXIS_FIELDS, values))
        return text


def parse(text: str) -> Convolution:
    """Read a descriptor, and fill in what it leaves out as benchdnn does."""

    def refuse(reason: str) -> InputError:
        return InputError(f"convolution descriptor {text!r}: {reason}. An example is conv:{_EXAMPLE}")

    fields: dict[str, int] = {}
    rest = text.strip().lstrip("_")
    while rest and not rest.startswith("n"):  # `n` begins the layer's name, which ends the descriptor
        match = re.match(r"([a-z]+)(-?\d+)_*", rest)
        if not match or match[1] not in _KEYS:
            raise refuse(f"cannot read {rest!r}")
        if len(match[2].lstrip("-")) > _MOST_DIGITS:
            raise refuse(f"{match[1]} has more than {_MOST_DIGITS} digits")
        if match[1] in fields:
            raise refuse(f"{match[1]} is given twice")
        fields[match[1]], rest = int(match[2]), rest[match.end() :]
    for key, value in fields.items():
        least = 0 if key[0] == "d" else 1
        if value < least and key[0] != "p":
            raise refuse(f"{key} must be at least {least}")
    if "ic" not in fields or "oc" not in fields:
        raise refuse("both ic and oc are needed")
    groups = fields.get("g", 1)
    if fields["ic"] % groups or fields["oc"] % groups:
        raise refuse("ic and oc must be multiples of g")

    given = [letter for letter in "dhw" if any(field + letter in fields for field in _AXIS_FIELDS)]
    if not given:
        raise refuse("an input size such as ih56 is needed")
    if given == ["d", "w"]:
        raise refuse("ih is needed between id and iw")
    axes: list[Axis] = []
    for letter in "dhw"["dhw".index(given[0]) :]:
        if letter not in given:
            axes.append(axes[-1])
        elif "i" + letter not in fields:
            raise refuse(f"i{letter} is needed beside the other sizes of that axis")
        else:
            axes.append(
                _complete({field: fields[field + letter] for field in _AXIS_FIELDS if field + letter in fields})
            )
        if axes[-1].output < 1:
            raise refuse(f"the kernel does not fit in i{letter}")
        if min(axes[-1].pad, axes[-1].trailing_pad) <= -axes[-1].size:
            raise refuse(f"with a p{letter} of {axes[-1].pad}, every window misses the input")
    if fields["oc"] * (fields["ic"] // groups * math.prod(axis.kernel for axis in axes) + 1) > _MOST_WEIGHTS:
        raise refuse("its weights would not fit in an ONNX file")
    if any(max(axis.output, abs(axis.pad)) >= 10**_MOST_DIGITS for axis in axes):
        raise refuse(f"it leads to a size of more than {_MOST_DIGITS} digits")
    return Convolution(groups, fields.get("mb", 2), fields["ic"], fields["oc"], tuple(axes))


def _complete(fields: dict[str, int]) -> Axis:
    size, kernel, stride, dilation = fields["i"], fields.get("k", 1), fields.get("s", 1), fields.get("d", 0)
    reach = (kernel - 1) * (dilation + 1) + 1
    output = fields.get("o", (size + 2 * fields.get("p", 0) - reach) // stride + 1)
    deduced_pad = int(((output - 1) * stride + reach - size) / 2) if "o" in fields else 0
    return Axis(size, output, kernel, stride, dilation, fields.get("p", deduced_pad))


def build(layer: Convolution) -> onnx.ModelProto:
    """Return the layer as a model with seeded weights and a bias."""
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper

    rng, axes = np.random.default_rng(0), layer.axes
    shape = (layer.filters, layer.channels // layer.groups, *(axis.kernel for axis in axes))
    constants = {
        "weights": rng.standard_normal(shape, np.float32) / np.float32(math.sqrt(math.prod(shape[1:]))),
        "bias": rng.standard_normal(layer.filters, np.float32),
    }
    # ONNX has no negative pads. An end shorter than a stride is dropped by Conv itself; more has to be cropped.
    starts = [max(-axis.pad, 0) for axis in axes]
    ends = [axis.size + (axis.trailing_pad if axis.trailing_pad <= -axis.stride else 0) for axis in axes]
    nodes, source, crops = [], "input", {}
    if any(starts) or ends != [axis.size for axis in axes]:
        crops = {"starts": np.array(starts), "ends": np.array(ends), "axes": np.arange(2, 2 + len(axes))}
        nodes, source = [helper.make_node("Slice", ["input", *crops], ["cropped"], "crop")], "cropped"
    convolution = helper.make_node(
        "Conv",
        [source, *constants],
        ["output"],
        "conv",
        group=layer.groups,
        kernel_shape=shape[2:],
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
        [numpy_helper.from_array(array, name) for name, array in {**constants, **crops}.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
