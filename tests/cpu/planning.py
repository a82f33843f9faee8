"""Compiles without LLVM, for tests that only look at the plan."""

from contextlib import contextmanager

import pytest

from cliffless.codegen.objects import ObjectFiles
from cliffless.cpu import backend
from cliffless.runtime.program import Image


@contextmanager
def no_machine_code():
    def no_image(routines, *_):
        return Image(b"", {routine.name: [0, 0] for routine in routines}, {})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "build_image", no_image)
        patch.setattr(ObjectFiles, "start", lambda *_: None)
        yield
