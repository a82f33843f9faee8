"""`cliffless exec`."""

import os
from typing import Annotated

import typer

from cliffless.compat import stand_in
from cliffless.errors import InputError


def execute(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="As in: cliffless exec -- python app.py")],
) -> None:
    """Run an unchanged program, and its child processes, with `import onnxruntime` giving cliffless."""
    try:
        os.execvpe(command[0], command, stand_in.environment(os.environ))
    except OSError as error:
        cure = f". Try: cliffless exec -- python {command[0]}" if command[0].endswith(".py") else ""
        raise InputError(f"cannot start {command[0]}: {error.strerror}{cure}") from error
