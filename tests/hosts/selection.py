"""The option `--host-dependent`, which keeps only the tests that look at what was compiled for the host.

Every run notes which tests do so, in pytest's cache. They are those that read the steps of a program for the host, or
anything in its `Compilation`. The other tests see only results, which must be right whichever kernels give them.
A test that no run has noted, or that was skipped, counts as dependent.
"""

import sys
from contextlib import suppress

import pytest

from cliffless.errors import UnsupportedError
from cliffless.runtime.cpu import host_target_name
from cliffless.runtime.program import Program

_CACHE_KEY = "hosts/dependent"
# These read a program's steps only to store it, or to name a node in a message.
_BLIND_READERS = ("cliffless.runtime.", "cliffless.cpu.library")
_depends = False


def note_dependence():
    """Says that the running test depends on the host."""
    global _depends
    _depends = True


def pytest_addoption(parser):
    parser.addoption("--host-dependent", action="store_true", help="Run only the tests that depend on the CPU.")


def pytest_configure(config):
    if hasattr(config, "cache"):
        config.pluginmanager.register(Selection(config))


class Selection:
    def __init__(self, config):
        self._config = config
        self._noted = {}  # for each test of this run, whether it depends on the host

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self):
        with pytest.MonkeyPatch.context() as patch:
            with suppress(UnsupportedError):  # the cliff finder's tests also run where the engine does not
                _watch_readers(patch)
            return (yield)

    def pytest_runtest_logstart(self):
        global _depends
        _depends = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        """A report is what reaches the main process from one of xdist's workers."""
        report = yield
        report.depends_on_host = _depends or not report.passed
        return report

    def pytest_runtest_logreport(self, report):
        depends = getattr(report, "depends_on_host", True)  # xdist writes the report of a crash itself
        self._noted[report.nodeid] = self._noted.get(report.nodeid, False) or depends

    def pytest_sessionfinish(self):
        is_worker = hasattr(self._config, "workerinput")
        if not is_worker and not self._config.getoption("host_dependent"):
            self._config.cache.set(_CACHE_KEY, self._config.cache.get(_CACHE_KEY, {}) | self._noted)

    def pytest_collection_modifyitems(self, items):
        if self._config.getoption("host_dependent"):
            noted = self._config.cache.get(_CACHE_KEY, {})
            self._config.hook.pytest_deselected(items=[item for item in items if not noted.get(item.nodeid, True)])
            items[:] = [item for item in items if noted.get(item.nodeid, True)]


def _watch_readers(patch):
    from cliffless.compiler.compilation import Compilation

    host, steps_field = host_target_name(), Program.steps

    def read_steps(program):
        reader = sys._getframe(1).f_globals["__name__"]
        if program.target["name"] == host and not reader.startswith(_BLIND_READERS):
            note_dependence()
        return steps_field.__get__(program)

    def read_compilation(compilation, name):
        is_planning = name not in ("program", "unfinished") and not name.startswith("__")
        if is_planning and compilation.unfinished.program.target["name"] == host:
            note_dependence()
        return object.__getattribute__(compilation, name)

    patch.setattr(Program, "steps", property(read_steps))
    patch.setattr(Compilation, "__getattribute__", read_compilation, raising=False)
