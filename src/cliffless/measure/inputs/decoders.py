"""Recognises a decoder by its inputs: new tokens, a KV cache of past ones, and a mask over both."""

from collections.abc import Sequence
from dataclasses import dataclass

from cliffless.measure.inputs.specs import InputSpec, has_word

_OF_THE_ENCODER = "encoder|cross"


@dataclass(frozen=True)
class DecoderAxes:
    """The labels of a decoder's three lengths. A length that the model fixes is a number."""

    past: str
    new: str | int
    total: str | None


def find_decoder(specs: Sequence[InputSpec]) -> DecoderAxes | None:
    own = [spec for spec in specs if spec.shape and not spec.is_called(_OF_THE_ENCODER)]
    past = next(filter(None, map(_past_axis, own)), None)
    new = next(filter(None, map(_new_axis, own)), None)
    if not past or not new:
        return None
    return DecoderAxes(past, new, next(filter(None, map(_total_axis, own)), None))


def is_cache(spec: InputSpec) -> bool:
    return len(spec.shape or ()) >= 3 and spec.is_called("past|cache|kv")


def _past_axis(spec: InputSpec) -> str | None:
    if len(spec.shape or ()) < 3 or spec.is_called("mask"):
        return None
    named = [axis for axis in spec.free_axes if has_word(spec.axis_name(axis) or "", "past")]
    inner = [axis for axis in spec.free_axes if axis > 0 and not has_word(spec.label(axis), "batch")]
    axes = named or (inner if is_cache(spec) else [])
    return spec.label(axes[0]) if axes else None


def _new_axis(spec: InputSpec) -> str | int | None:
    assert spec.shape
    if not spec.is_called("ids|tokens?|embeds|embeddings|hidden") or is_cache(spec):
        return None
    axis = min(1, len(spec.shape) - 1)
    return spec.label(axis) if axis in spec.free_axes else spec.shape[axis]


def _total_axis(spec: InputSpec) -> str | None:
    last = len(spec.shape or ()) - 1
    return spec.label(last) if spec.is_called("mask") and last in spec.free_axes else None
