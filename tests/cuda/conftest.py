"""These tests run against a stand-in for NVIDIA's driver, or with CLIFFLESS_TEST_GPU=1 on the first real GPU."""

import gc
import os

import pytest

ON_GPU = os.environ.get("CLIFFLESS_TEST_GPU") == "1"
COMPILES_ALL = os.environ.get("CLIFFLESS_TEST_CUBINS") == "1"  # real cubins for the stand-in too, which is slow


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.filterwarnings("ignore:cliffless's CUDA back end is untested"))


@pytest.fixture(scope="session", autouse=True)
def private_triton_cache(tmp_path_factory):
    os.environ.setdefault("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))


@pytest.fixture
def stand_in(monkeypatch):
    """Installs a new stand-in, and fails the test on any misuse of it."""
    if ON_GPU:
        pytest.skip("needs the stand-in for NVIDIA's driver")
    from tests.cuda.stand_in import Driver, install

    drivers = []

    def make(*, compiles=COMPILES_ALL, **machine):
        drivers.append(Driver(**machine))
        install(monkeypatch, drivers[-1], compiles=compiles)
        return drivers[-1]

    yield make
    gc.collect(1)
    for driver in drivers:
        assert not driver.contexts, "a context was left current"
        if driver.violations:
            raise driver.violations[0]


@pytest.fixture
def gpu(request):
    """Some GPU to run on."""
    if not ON_GPU:
        request.getfixturevalue("stand_in")()
