import pytest

from cliffless.measure.engines.engine import parse_engine
from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.workers import fresh_worker
from cliffless.measure.settings import FinderSettings
from tests.measure.support import write_model

OTHER_RELEASE = """
class SessionOptions: pass
class InferenceSession:
    def __init__(self, model, options, providers=None): pass
    def get_providers(self): return ["CPUExecutionProvider"]
"""


@pytest.mark.parametrize("package", ["compiler", "cpu"])
def test_the_limit_of_a_core_is_found_in_any_release(tmp_path, package):
    folder = tmp_path / "cliffless"
    (folder / package).mkdir(parents=True)
    (folder / "__init__.py").write_text(OTHER_RELEASE)
    (folder / package / "peak.py").write_text("def measure_gflops(): return 42")
    subject = Subject(parse_engine(f"cliffless,env.PYTHONPATH={tmp_path}"), str(write_model(tmp_path / "m.onnx")))
    with fresh_worker(subject, FinderSettings()) as worker:
        assert worker.ask("peak_gflops") == 42
