import os

import pytest

from cliffless.measure.engines import topology
from cliffless.measure.engines.cpus import choose_cpus
from cliffless.measure.reports import machine
from cliffless.measure.settings import FinderSettings
from tests.measure.support import cliffless

PAIRS = ["0-1", "0-1", "2-3", "2-3"]
SIBLINGS, SOCKET = "topology/thread_siblings_list", "topology/physical_package_id"
CAPACITY, CLOCK = "cpu_capacity", "cpufreq/cpuinfo_max_freq"


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    def machine_with(files, efficient="", allowed=None):
        for name, values in files.items():
            for cpu, value in enumerate(values):
                file = tmp_path / f"system/cpu/cpu{cpu}" / name
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(f"{value}\n")
        (tmp_path / "cpu_atom").mkdir()
        (tmp_path / "cpu_atom/cpus").write_text(efficient)
        monkeypatch.setattr(topology, "DEVICES", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed or range(4)))
        monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None)

    return machine_with


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        pytest.param({"files": {}}, [0, 1], id="nothing is told"),
        pytest.param({"files": {SIBLINGS: PAIRS}}, [0, 2], id="neighbours share a core"),
        pytest.param({"files": {SIBLINGS: PAIRS}, "allowed": [1, 2, 3]}, [1, 2], id="a first thread is barred"),
        pytest.param({"files": {CAPACITY: [380, 380, 870, 1024]}}, [2, 3], id="little cores come first"),
        pytest.param({"files": {CAPACITY: [1024] * 4, CLOCK: [3300, 5100, 3300, 5100]}}, [1, 3], id="dense cores"),
        pytest.param({"files": {CLOCK: [5000, 5000, 5200, 5200]}}, [0, 1], id="favoured cores are of one kind"),
        pytest.param({"files": {CLOCK: [4000] * 4}, "efficient": "0-1"}, [2, 3], id="efficiency cores"),
        pytest.param({"files": {SOCKET: [0, 1, 0, 1]}}, [0, 2], id="sockets alternate"),
    ],
)
def test_two_threads_get_two_fast_physical_cores(pretend, facts, expected):
    pretend(**facts)
    assert [each.cpu for each in choose_cpus(FinderSettings(threads=2))] == expected


def test_slow_and_shared_cores_are_recorded_and_pointed_out(pretend):
    pretend({SIBLINGS: ["0-1", "0-1", "2", "3"]}, efficient="2-3")
    assert machine.pinning_notes(FinderSettings()) == []
    assert machine.describe(FinderSettings(threads=2))["pinned_cores"] == [
        {"cpu": 0, "core": 0, "socket": 0, "speed_rank": 0},
        {"cpu": 2, "core": 2, "socket": 0, "speed_rank": 1},
    ]
    assert machine.pinning_notes(FinderSettings(threads=2, cpus=(0, 1))) == ["2 threads share 1 physical core."]
    [note] = machine.pinning_notes(FinderSettings(threads=3))
    assert "slower kind" in note and note.endswith("2, 3.")


def test_the_engine_runs_on_the_cpus_that_are_asked_for():
    last = max(os.sched_getaffinity(0))
    engine = "--engine", "cmd:grep Cpus_allowed_list /proc/self/status | sed 's/$/.5/'", "--parse", r"([0-9.]+)$"
    report = cliffless("bench", "-", *engine, "--cpus", last, "--runs", 1).report
    assert report["sides"][0]["summary"]["steady"]["median"] == last + 0.5
    assert report["environment"]["pinned_cpus"] == report["settings"]["cpus"] == [last]


@pytest.mark.parametrize(
    ("text", "reason"),
    [("", "cannot read"), ("0,3-1", "rising"), ("0-99999999", "cannot read"), ("0,9999", "CPU 9999")],
)
def test_wrong_cpus_say_why(text, reason):
    result = cliffless("bench", "conv:ic1oc1ih1", "--cpus", text)
    assert result.code == 2 and reason in result.err
