import os
import sys

import pytest

from cliffless.errors import InputError
from cliffless.measure.bisection.history import Releases
from cliffless.measure.engines import releases
from cliffless.measure.engines.engine import parse_engine
from cliffless.measure.engines.errors import EngineError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.workers import fresh_worker
from cliffless.measure.settings import FinderSettings
from tests.measure.mock_index import offer_from_folder
from tests.measure.support import write_model

FAKE_RUNTIME = """
__version__ = "{version}"
class SessionOptions: pass
def disable_telemetry_events(): pass
def get_available_providers(): return ["CUDAExecutionProvider", "CPUExecutionProvider"]
class InferenceSession:
    def __init__(self, *arguments, providers): pass
    def disable_fallback(self): pass
    def get_providers(self): return ["CPUExecutionProvider"]
"""


def test_options_and_variables_follow_commas():
    engine = parse_engine("onnxruntime-gpu==1.20.1,provider=CUDAExecutionProvider,env.LD_LIBRARY_PATH=lib,env.GPUS=0,1")
    assert (engine.kind, engine.package, engine.release) == ("onnxruntime", "onnxruntime-gpu", "1.20.1")
    assert engine.options == {"provider": "CUDAExecutionProvider"}
    assert engine.environment == {"LD_LIBRARY_PATH": os.path.abspath("lib"), "GPUS": "0,1"}
    assert parse_engine(f"litert@{sys.executable}").python == sys.executable


def test_a_command_keeps_its_commas():
    engine = parse_engine("cmd:run --dims=1,3,n=2,env.A=b", ["(.*)"])
    assert (engine.command, engine.environment) == ("run --dims=1,3,n=2", {"A": "b"})


@pytest.mark.parametrize(
    ("text", "patterns", "reason"),
    [
        ("tensorrt", [], "expected one of"),
        ("onnxruntime==../x", [], "not a release"),
        ("onnxruntime@/nowhere/python", [], "not a program"),
        ("./none.py", [], "no adapter file"),
        ("ai-edge-openvino==1.0", [], "expected one of"),
        ("openvino,env.=1", [], "names no variable"),
        ("cmd:true", ["(a{99999999999})"], "not a regular expression"),
        ("cmd:true", [], "needs --parse"),
        ("cmd:true", ["("], "not a regular expression"),
        ("cmd:true", ["ms"], "brackets"),
    ],
)
def test_a_wrong_engine_says_why(text, patterns, reason):
    with pytest.raises(InputError, match=reason):
        parse_engine(text, patterns)


def test_a_silent_fallback_to_another_provider_is_an_error(tmp_path):
    (tmp_path / "onnxruntime.py").write_text(FAKE_RUNTIME)
    engine = parse_engine(f"onnxruntime,provider=CUDAExecutionProvider,env.PYTHONPATH={tmp_path}")
    with pytest.raises(EngineError, match="fell back to CPUExecutionProvider"):
        with fresh_worker(Subject(engine, str(write_model(tmp_path / "m.onnx"))), FinderSettings()):
            pass


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    versions = "1.9.0", "1.18.0", "1.19.0rc1", "1.19.2", "1.20.0", "1.21.0"
    return offer_from_folder(tmp_path, monkeypatch, numpy=["1.26.0", "2.0.0"], onnxruntime=versions)


def test_the_final_releases_between_two_are_listed_in_order(wheels):
    history = Releases("onnxruntime==1.20.0", "onnxruntime==1.9.0")
    assert [history.old, *history.parents] == [
        f"onnxruntime=={each}" for each in ("1.9.0", "1.18.0", "1.19.2", "1.20.0")
    ]
    assert history.flipped


def test_a_release_is_installed_once_with_the_numpy_that_it_needs(wheels, tmp_path):
    python = releases.interpreter(parse_engine("onnxruntime==1.18.0"))
    assert [each.name for each in (tmp_path / "cache").rglob("numpy-*")] == ["numpy-1.26.0.dist-info"]
    with pytest.raises(EngineError, match=r"cannot install onnxruntime==7\.0"):
        releases.interpreter(parse_engine("onnxruntime==7.0"))
    for wheel in wheels.iterdir():
        wheel.unlink()
    assert releases.interpreter(parse_engine("onnxruntime==1.18.0")) == python
    assert len(list((tmp_path / "cache/releases").iterdir())) == 1
