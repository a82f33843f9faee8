"""Fills in the placeholders of a `cmd:` engine."""

import re
import shlex
import subprocess
import sys
from collections.abc import Sequence

from cliffless.measure.engines.subject import Subject
from cliffless.measure.inputs.feeds import split_input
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


def quoted(text: str) -> str:
    """Quote one word for this platform's shell."""
    return subprocess.list2cmdline([text]) if sys.platform == "win32" else shlex.quote(text)
