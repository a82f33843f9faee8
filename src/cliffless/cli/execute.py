"""`cliffless exec`."""

import os
import signal
from typing import Annotated

import typer

from cliffless.compat import stand_in
from cliffless.errors import InputError


def execute(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="As in: cliffless exec -- python app.py")],
) -> None:
    """Run an unchanged program, and its child processes, with `import onnxruntime` giving cliffless."""
    # Python ignores these, and the program would inherit that.
    ignored = [getattr(signal, name) for name in ("SIGPIPE", "SIGXFSZ") if hasattr(signal, name)]
    before = {number: signal.signal(number, signal.SIG_DFL) for number in ignored}
    try:
        os.execvpe(command[0], command, stand_in.environment(os.environ))
    except OSError as error:
        for number, handler in before.items():
            signal.signal(number, handler)
        cure = f". Try: cliffless exec -- python {command[0]}" if command[0].endswith(".py") else ""
        raise InputError(f"cannot start {command[0]}: {error.strerror}{cure}") from error
