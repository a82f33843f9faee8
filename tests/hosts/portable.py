"""The option `--portable`, which keeps the tests that need no program of Linux. Other systems always have it."""

import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
PORTABLE = [TESTS / name for name in ("graph", "passes", "plan", "platforms", "runtime/systems/test_system.py")]


def pytest_addoption(parser):
    parser.addoption("--portable", action="store_true", help="Run only the tests that run on every system.")


def pytest_ignore_collect(collection_path, config):
    if not config.getoption("portable") and sys.platform == "linux":
        return None
    is_wanted = any(collection_path.is_relative_to(path) or path.is_relative_to(collection_path) for path in PORTABLE)
    return None if is_wanted else True
