import os
import signal
import subprocess
import sys
import time
from unittest import mock

import psutil
import pytest

from cliffless.measure.engines.cpus import choose_cpus
from cliffless.measure.engines.engine import parse_engine
from cliffless.measure.engines.errors import EngineError
from cliffless.measure.engines.subject import Subject
from cliffless.measure.engines.supervision import supervised
from cliffless.measure.engines.workers import fresh_worker
from cliffless.measure.settings import FinderSettings
from cliffless.measure.worker import memory
from tests.measure.support import ADAPTER, QUICK, cliffless, faulty, write_model

BARE_PLATFORM = """
import builtins, io, os, sys
for name in ("fork", "killpg", "sched_setaffinity", "sched_getaffinity"):
    delattr(os, name)
sys.modules.update(dict.fromkeys(["llvmlite", "resource", "cliffless.compiler"]))
def refuse(event, arguments):
    if event in ("open", "os.listdir") and str(arguments[0]).lstrip("b'").startswith("/proc"):
        raise FileNotFoundError(2, "No such file", arguments[0])
sys.addaudithook(refuse)
"""


@pytest.fixture
def model(tmp_path):
    return str(write_model(tmp_path / "m.onnx"))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gone(ids):
    def running(number):
        try:
            return psutil.Process(int(number)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(running, ids.read_text().split()))


@pytest.mark.parametrize(
    ("fault", "words"),
    [("crash", ["crashed", "exit status 7", "last words"]), ("raise", ["planted", "1x3x224x224", "line"])],
)
def test_a_failing_worker_is_reported(model, fault, words):
    result = cliffless("bench", model, "--engine", faulty(fault))
    assert result.code == 2 and all(word in result.err for word in words)


def test_a_hung_worker_is_reported_and_ended_with_its_children(model, tmp_path):
    subject = Subject(parse_engine(faulty(f"hang,ids={tmp_path}/ids")), model)
    with fresh_worker(subject, FinderSettings()) as worker:
        # The deadline starts only once the hang has, so that a busy machine cannot trip it early.
        worker.process._process.stdin.write(b'["call", {"order": [0]}]\n')
        worker.process._process.stdin.flush()
        wait_until((tmp_path / "ids").exists)
        worker.process._timeout = 0.05
        with pytest.raises(EngineError, match="hung"):
            worker.first_pass()
        wait_until(lambda: gone(tmp_path / "ids"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_command(model, tmp_path, number):
    engine = faulty(f"hang,ids={tmp_path}/ids")
    with subprocess.Popen([sys.executable, "-m", "cliffless", "bench", model, "--engine", engine]) as command:
        wait_until((tmp_path / "ids").exists)
        command.send_signal(number)
    wait_until(lambda: gone(tmp_path / "ids"))


@pytest.mark.parametrize(("platform", "uses"), [("linux", 1), ("darwin", 1), ("win32", 0)])
def test_a_process_group_is_guarded_and_signalled_on_posix_only(platform, uses):
    process = mock.Mock(returncode=0)
    with mock.patch("subprocess.Popen") as start, mock.patch("os.killpg") as signal_group:
        with mock.patch("sys.platform", platform), supervised(process):
            pass
    assert (start.call_count, signal_group.call_count) == (uses, uses)
    process.kill.assert_called_once()


def test_a_windows_worker_ignores_a_proc_that_it_can_see():
    assert memory.megabytes()["resident_mb"] > 0
    with mock.patch("sys.platform", "win32"), mock.patch.dict(sys.modules, resource=None):
        assert memory.megabytes() == {}


def test_workers_are_pinned_and_the_driver_is_not(model):
    before = os.sched_getaffinity(0)
    with fresh_worker(Subject(parse_engine(ADAPTER), model), FinderSettings()) as worker:
        assert os.sched_getaffinity(worker.process._process.pid) == {choose_cpus(FinderSettings())[0].cpu}
        assert os.sched_getaffinity(0) == before


def test_the_finder_works_without_proc_fork_affinity_or_the_native_engine(model, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BARE_PLATFORM)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = [sys.executable, "-m", "cliffless", "compare", model, "--engine", ADAPTER, "--engine", faulty("repack")]
    done = subprocess.run([*command, *QUICK], env=environment, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "Could not pin" in done.stdout and "pointwise" in done.stdout
