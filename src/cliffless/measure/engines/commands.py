"""Fills in the placeholders of a `cmd:` engine."""

import re
import shlex
import subprocess
import sys
from collections.abc import Sequence

from cliffless.errors import InputError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.inputs.feeds import parse_shape, split_input
from cliffless.measure.inputs.models import usual_shapes
from cliffless.measure.inputs.specs import Shape
from cliffless.measure.settings import FinderSettings


def fill_command(subject: Subject, settings: FinderSettings, shape: Sequence[int]) -> str:
    """Return a `cmd:` engine's command with its placeholders filled. Other braces are left for the shell."""
    values = {
        "model": subject.path,
        "descriptor": subject.model.removeprefix("conv:"),
        "shape": ",".join(map(str, shape)),
        "input": split_input(subject.inputs[0])[1].absolute() if subject.inputs else "",
        "threads": settings.threads,
        "runs": settings.runs or 10,
        "warmup": 3 if settings.warmup is None else settings.warmup,
    }
    placeholder = r"(?<!\$)\{(" + "|".join(values) + r")\}"  # ${name} is the shell's own
    return re.sub(placeholder, lambda match: quoted(str(values[match[1]])), subject.engine.command)


def command_shapes(subject: Subject) -> list[tuple[str | None, Shape]]:
    """Return what `{shape}` stands for in each call of a pass, with its input's name if that is known."""
    if not subject.axes:
        return [parse_shape(text) for text in subject.shapes or usual_shapes(subject.model)]
    if "{shape}" not in subject.engine.command or not subject.file_inputs:
        raise InputError(f"--axis reaches {subject.engine.text} only through {{shape}}, and from a model's file")
    first = subject.file_inputs[0].name
    return [(first, feed[first].shape) for feed in subject.settle_feeds()]


def quoted(text: str) -> str:
    """Quote one word for this platform's shell."""
    return subprocess.list2cmdline([text]) if sys.platform == "win32" else shlex.quote(text)
