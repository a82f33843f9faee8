"""Runs the command line in this process, which has already imported the compiler."""

import contextlib
import io
from unittest import mock

import pytest

from cliffless import cli


def command(*arguments, status=0):
    """Returns what the command printed, after checking its exit status."""
    printed = io.StringIO()
    with mock.patch("sys.argv", ["cliffless", *map(str, arguments)]), pytest.raises(SystemExit) as end:
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            cli.main()
    assert end.value.code == status, printed.getvalue()
    assert "Traceback" not in printed.getvalue()
    return printed.getvalue()


def saved(folder, data, name="model.onnx"):
    (folder / name).write_bytes(data)
    return folder / name
