"""An engine, as the text of `--engine` describes it."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from cliffless.errors import InputError
from cliffless.measure.inputs.files import user_path

BUILT_IN = ("cliffless", "onnxruntime", "openvino", "litert", "onert", "armnn")
WORKER_FOLDER = Path(__file__).parents[1] / "worker"
_PACKAGES = {"litert": "ai-edge-litert", "armnn": "pyarmnn"}
_KINDS = {package: kind for kind, package in _PACKAGES.items()}
_OPTION_START = re.compile(r",\s*(?=[A-Za-z_][\w.-]*=)")
_PATH_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONPATH")


@dataclass(frozen=True)
class Engine:
    """Something that can run a model."""

    text: str
    """What the user typed."""
    kind: str
    """One of `BUILT_IN`, "adapter" or "command"."""
    package: str = ""
    release: str = ""
    """The version of `package` to install. Without one, it must be installed already."""
    python: str = ""
    adapter: Path | None = None
    command: str = ""
    patterns: tuple[str, ...] = ()
    """The regular expressions that find timings in what `command` prints."""
    options: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    folder: Path | None = None
    """The working directory, if it is not ours."""


def parse_engine(text: str, patterns: Sequence[str] = ()) -> Engine:
    """Read one engine. `patterns` are the values of `--parse`, which only `cmd:` uses."""
    if text.startswith("cmd:"):
        return _command(text, patterns)
    head, *pairs = _OPTION_START.split(text.strip())
    options, environment = _split_options(pairs)
    name, python = _split_interpreter(head)
    if not name.endswith(".py"):
        return _built_in(text, name, python, options, environment)
    adapter = user_path(name).absolute()
    if not os.path.isfile(adapter):
        raise InputError(f"--engine {text}: there is no adapter file {adapter}")
    return Engine(text, "adapter", python=python, adapter=adapter, options=options, environment=environment)


def _built_in(text: str, requirement: str, python: str, options: dict[str, str], environment: dict[str, str]) -> Engine:
    name, separator, release = (part.strip() for part in requirement.partition("=="))
    name = name.lower().replace("_", "-")
    kind = "onnxruntime" if re.fullmatch(r"onnxruntime(-[a-z0-9]+)*", name) else _KINDS.get(name, name)
    if kind not in BUILT_IN:
        forms = "NAME==RELEASE, NAME@PYTHON, ./adapter.py or cmd:COMMAND, with options as ,KEY=VALUE"
        raise InputError(f"--engine {text}: expected one of {', '.join(BUILT_IN)}, or {forms}")
    if separator and kind == "armnn":
        raise InputError(f"--engine {text}: Arm NN has no wheels to install; name a build's Python, as in armnn@PYTHON")
    if separator:
        try:
            Version(release)
        except ValueError:
            raise InputError(f"--engine {text}: {release!r} is not a release number such as 1.20.1") from None
    if name == "onnxruntime-gpu":
        options.setdefault("provider", "CUDAExecutionProvider")
    package = _PACKAGES.get(name, name)
    adapter = WORKER_FOLDER / f"{kind}_adapter.py"
    return Engine(text, kind, package, release, python, adapter, options=options, environment=environment)


def _split_interpreter(head: str) -> tuple[str, str]:
    """Split NAME@PYTHON. The path of an adapter may hold an @ of its own."""
    if ".py@" in head:
        stem, _, python = head.partition(".py@")
        name = f"{stem}.py"
    elif "@" in head and not head.endswith(".py"):
        name, _, python = head.partition("@")
    else:
        return head, ""
    python = os.path.expanduser(python)
    found = shutil.which(python)
    if not found:
        raise InputError(f"--engine {head}: {python} is not a program; give the path of a Python interpreter")
    return name, os.path.abspath(found)  # not resolved: a virtual environment's interpreter is a link


def _split_options(pairs: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Sort KEY=VALUE pairs into the engine's options and its environment variables."""
    options = {}
    environment = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        variable = key.removeprefix("env.")
        if not key.startswith("env."):
            options[key] = value
        elif not variable:
            raise InputError(f"--engine: env.={value} names no variable; write env.NAME={value}")
        elif variable in _PATH_VARIABLES:  # relative to where the user is, which a worker may not be
            folders = (os.path.abspath(user_path(part)) for part in value.split(os.pathsep) if part)
            environment[variable] = os.pathsep.join(folders)
        else:
            environment[variable] = value
    return options, environment


def _command(text: str, patterns: Sequence[str]) -> Engine:
    command, *pairs = re.split(r",(?=env\.\w+=)", text.removeprefix("cmd:"))
    if not command.strip():
        raise InputError("--engine cmd: needs a command after the colon")
    if not patterns:
        raise InputError(f"--engine {text} needs --parse REGEX to find its timings, as in --parse 'took ([0-9.]+) ms'")
    for pattern in patterns:
        try:
            groups = re.compile(pattern).groups
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise InputError(f"--parse {pattern!r} is not a regular expression: {error}") from None
        if not groups:
            raise InputError(f"--parse {pattern!r} needs brackets around the number, as in 'took ([0-9.]+) ms'")
    _, environment = _split_options(pairs)
    return Engine(text, "command", command=command, patterns=tuple(patterns), environment=environment)
