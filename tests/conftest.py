import os
import sys
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

pytest_plugins = ["tests.hosts.emulation", "tests.hosts.portable", "tests.hosts.selection"]


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party models beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "models").is_dir():
        pytest.skip("needs the third-party models in ../shared/models")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps tests out of the user's cache."""
    os.environ["CLIFFLESS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
