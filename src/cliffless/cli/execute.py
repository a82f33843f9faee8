"""`cliffless exec`."""

import os
import shutil
import signal
import subprocess
import sys
from typing import Annotated

import typer

from cliffless.compat import stand_in
from cliffless.errors import InputError


def execute(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="As in: cliffless exec -- python app.py")],
) -> None:
    """Run an unchanged program, and its child processes, with `import onnxruntime` giving cliffless."""
    start = _run_as_child if sys.platform == "win32" else _become
    try:
        start(command, stand_in.environment(os.environ))
    except OSError as error:
        cure = f". Try: cliffless exec -- python {command[0]}" if command[0].endswith(".py") else ""
        raise InputError(f"cannot start {command[0]}: {error.strerror}{cure}") from error


def _become(command: list[str], environment: dict[str, str]) -> None:
    # Python ignores these, and the program would inherit that.
    before = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGPIPE, signal.SIGXFSZ)}
    try:
        os.execvpe(command[0], command, environment)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _run_as_child(command: list[str], environment: dict[str, str]) -> None:
    """On Windows `exec` neither waits nor quotes arguments."""
    # Windows itself would look beside this interpreter first, and so find the Python outside a virtual environment.
    program = shutil.which(command[0]) or command[0]
    signal.signal(signal.SIGINT, lambda *_: None)  # the console sends Ctrl-C to the program too, which decides
    status = subprocess.call([program, *command[1:]], env=environment)
    sys.exit(status - 2**32 if status >= 2**31 else status)  # Python takes a signed number
