"""The option `--portable`, which keeps the tests that run on every system and every Python.

Unless paths are named, it is implied on Windows and macOS, and on Python 3.15, for which the peers have no wheels.
"""

import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
PORTABLE = [TESTS / name for name in ("graph", "passes", "plan", "platforms", "runtime/systems/test_system.py")]


def pytest_addoption(parser):
    parser.addoption("--portable", action="store_true", help="Run only the tests that run on every system.")


def pytest_ignore_collect(collection_path, config):
    runs_everything = sys.platform == "linux" and sys.version_info < (3, 15)
    is_implied = not runs_everything and config.args_source == config.ArgsSource.TESTPATHS
    if not config.getoption("portable") and not is_implied:
        return None
    is_wanted = any(collection_path.is_relative_to(path) or path.is_relative_to(collection_path) for path in PORTABLE)
    return None if is_wanted else True
