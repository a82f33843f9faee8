import numpy as np
import pytest

from cliffless import InferenceSession
from cliffless.codegen import machine
from cliffless.runtime import cache
from tests.session.support import RELU, model, noise, options


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


@pytest.fixture
def routines(folder, monkeypatch):
    """Opens a model that scales by `factor`, checks its result, and returns how many routines LLVM was given."""
    texts, object_code = [], machine.object_code
    monkeypatch.setattr(machine, "object_code", lambda target, text: texts.append(text) or object_code(target, text))

    def count(factor, **fields):
        texts.clear()
        source = model("(float[3] x) => (float[3] y) { y = Mul(x, w) }", w=factor * noise(3))
        (result,) = InferenceSession(source, options(**fields)).run(None, {"x": np.ones(3, np.float32)})
        assert np.array_equal(result, factor * noise(3))
        return len(texts)

    return count


def test_new_weights_compile_nothing(routines):
    assert routines(2) > 1
    assert routines(3) == 0


def test_another_model_compiles_only_its_own_kernel(routines):
    InferenceSession(RELU)
    assert routines(2) == 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(file.read_bytes()[:-1]),
        lambda file: file.chmod(0o606),
    ],
    ids=["empty", "short", "open"],
)
def test_a_kernel_that_is_damaged_or_open_to_others_is_replaced(routines, folder, spoil):
    routines(2)
    kernel = next(folder.iterdir())
    assert [path.stat().st_mode & 0o777 for path in (folder, kernel)] == [0o700, 0o600]
    spoil(kernel)
    assert [routines(3), routines(4)] == [1, 0]


def test_a_folder_that_others_can_write_is_ignored(routines, folder):
    first = routines(2)
    folder.chmod(0o777)
    assert routines(3) == first


def test_a_cache_that_is_off_is_neither_written_nor_read(routines, folder):
    first = routines(2, enable_cache=False)
    assert not folder.exists()
    assert [routines(3), routines(4, enable_cache=False)] == [first, first]


def test_kernels_keep_to_their_share_and_their_count_and_are_cleared(folder, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_CACHE_LIMIT", str(16 * 3500))
    cache.Cache().store_objects({str(number): bytes(1000) for number in range(9)})
    assert len(list(folder.iterdir())) == 3
    monkeypatch.setattr(cache, "_MOST_KERNELS", 2)
    cache.Cache().store_objects({"small": b"code"})
    assert len(list(folder.iterdir())) == 2
    cache.Cache().clear()
    assert list(folder.iterdir()) == []
