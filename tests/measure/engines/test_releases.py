import pytest

from cliffless.measure.engines import releases
from cliffless.measure.engines.engine import parse_engine
from cliffless.measure.engines.errors import EngineError
from tests.measure.mock_index import offer_from_server
from tests.measure.support import cliffless

VERSIONS = [f"1.{minor}.0" for minor in range(20, 26)]


def listed(oldest="1.20.0", newest="1.25.0"):
    return releases.published(parse_engine("onnxruntime"), oldest, newest)


@pytest.mark.parametrize(("status", "failing"), [(401, 1), (401, 3), (403, 4), (404, 2), (404, 6)])
def test_an_index_that_fails_during_the_listing_ends_the_search(tmp_path, monkeypatch, status, failing):
    def answer(request):
        return status if request in (failing, failing + 1) else 200  # uv asks twice

    with offer_from_server(tmp_path, monkeypatch, "onnxruntime", VERSIONS, answer):
        result = cliffless("bisect", "conv:ic1oc1ih1", "--good", "onnxruntime==1.20.0", "--bad", "onnxruntime==1.25.0")
    assert result.code == 2 and "cannot list the releases of onnxruntime" in result.err
    assert "culprit" not in result.out


def test_being_offline_is_not_an_empty_list(tmp_path, monkeypatch):
    with offer_from_server(tmp_path, monkeypatch, "onnxruntime", VERSIONS):
        monkeypatch.setenv("UV_OFFLINE", "1")
        with pytest.raises(EngineError, match="network"):
            listed()


def test_an_index_that_lacks_an_end_is_not_trusted(tmp_path, monkeypatch):
    with offer_from_server(tmp_path, monkeypatch, "onnxruntime", VERSIONS[2:4]):
        for ends in ("1.22.0", "1.25.0"), ("1.20.0", "1.23.0"):
            with pytest.raises(EngineError, match="cannot list"):
                listed(*ends)


@pytest.mark.parametrize(("oldest", "yanked"), [("1.19.0", []), ("1.19.0", ["1.19.0"]), ("1.19.0rc1", [])])
def test_a_listing_finishes_at_the_first_release_of_all(tmp_path, monkeypatch, oldest, yanked):
    with offer_from_server(tmp_path, monkeypatch, "onnxruntime", [oldest, *VERSIONS], yanked=yanked):
        assert listed(oldest, "1.22.0") == VERSIONS[:2]
