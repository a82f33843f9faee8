import os
import shutil
from pathlib import Path

import pytest

from cliffless.measure.bisection import runner as bisection
from tests.measure.repositories import Repository
from tests.measure.support import ADAPTER, QUICK, assert_keeps_its_keys, cliffless, write_model

# The benchmark's clock is the number of steps that the library takes, which no load can disturb.
BENCHMARK = '#include <stdio.h>\nlong find(long);\nint main(void) { printf("took %ld us\\n", find(1000)); }\n'
HALVING = "long find(long n) { long steps = 0; for (; n; n /= 2) steps++; return steps; }\n"
SCANNING = HALVING.replace("n /= 2", "n--")


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "the repo")


def timed_by_file(repo, *ends):
    engine = "--engine", "cmd:cat time", "--parse", r"(\d+)"
    return cliffless("bisect", "-", "--repo", repo.folder, *engine, *ends, *QUICK)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_commit_is_found_in_a_c_library_past_a_broken_one_and_an_interruption(repo, tmp_path, monkeypatch):
    (tmp_path / "benchmark.c").write_text(BENCHMARK)
    commits = [repo.commit("find.c", text) for text in (HALVING, HALVING, "oops", HALVING, SCANNING)]
    (repo.folder / "find.c").write_text("uncommitted work")
    before = repo.snapshot()
    build = f"echo >> {tmp_path}/builds; cc find.c {tmp_path}/benchmark.c -o benchmark"
    arguments = ["bisect", "-", "--repo", repo.folder, "--good", commits[0], "--bad", "main", "--build", build]
    arguments += ["--engine", "cmd:{worktree}/benchmark", "--parse", r"took (?P<us>\d+)", *QUICK]
    compare, measured = bisection.compare, []

    def interrupted_once(old, new, settings):
        measured.append((old.engine.text, new.engine.text))
        if len(measured) == 2:
            raise KeyboardInterrupt
        return compare(old, new, settings)

    monkeypatch.setattr(bisection, "compare", interrupted_once)
    assert cliffless(*arguments).code == 130
    result = cliffless(*arguments)
    assert (result.code, result.report["culprit"]) == (0, commits[4])
    steps = result.report["steps"]
    assert [step["version"] for step in steps if step["verdict"] == "skipped"] == [commits[2]]
    assert (steps[-1]["purpose"], steps[-1]["baseline"], steps[-1]["ratio"]) == (
        "confirm",
        commits[3],
        pytest.approx(100),
    )
    assert measured.count(measured[0]) == 1 and "interrupted run" in result.err
    assert len((tmp_path / "builds").read_text()) == len({commits[0]} | {step["version"] for step in steps})
    assert repo.snapshot() == before


def test_a_commit_on_a_merged_branch_is_found_and_its_layers_are_blamed(repo, tmp_path):
    adapter = Path(ADAPTER).read_text()
    good = repo.commit("adapter.py", adapter)
    repo.git("switch", "-q", "-c", "side")
    culprit = repo.commit("adapter.py", adapter.replace('options.get("fault")', '"lost-kernel"'))
    repo.git("switch", "-q", "main")
    repo.commit("notes", "")
    repo.git("merge", "-q", "--no-edit", "side")
    ends = "--good", good, "--bad", "HEAD", "--reproducer", tmp_path / "case"
    options = "--repo", repo.folder, "--engine", "{worktree}/adapter.py", "--html", tmp_path / "page.html", *QUICK
    result = cliffless("bisect", write_model(tmp_path / "m.onnx"), *ends, *options)
    assert_keeps_its_keys(result.report)
    assert result.report["culprit"] == culprit and result.report["layers"][0]["name"] == "depthwise"
    assert culprit[:7] in (tmp_path / "page.html").read_text()


def test_two_steps_are_reported_and_a_speedup_needs_old_and_new(repo):
    commits = [repo.commit("time", text) for text in ("40", "20", "10")]
    result = timed_by_file(repo, "--good", commits[0], "--bad", commits[2])
    assert (result.code, result.report["culprit"]) == (125, None) and "use --old and --new" in result.out
    result = timed_by_file(repo, "--old", commits[0], "--new", commits[2])
    assert [change["culprit"] for change in result.report["changes"]] == commits[1:] and "two steps" in result.out


def test_a_commit_that_cannot_run_beside_the_culprit_leaves_candidates(repo):
    commits = [repo.commit("time", text) for text in ("10", "broken", "20")]
    result = timed_by_file(repo, "--good", commits[0], "--bad", commits[2])
    assert (result.code, result.report["culprit"], result.report["candidates"]) == (125, None, commits[1:])


def test_a_merge_base_that_has_already_changed_ends_the_search(repo):
    repo.commit("time", "20")
    bad = repo.commit("notes", "")
    repo.git("switch", "-q", "--detach", "HEAD~")
    assert "merge base" in timed_by_file(repo, "--good", repo.commit("time", "10"), "--bad", bad).out


def test_an_engine_that_ignores_the_worktree_is_refused(repo, tmp_path):
    commits = [repo.commit("notes", text) for text in "ab"]
    adapter = tmp_path / "adapter.py"
    adapter.write_text(Path(ADAPTER).read_text() + "\n    def describe(self):\n        return {'location': __file__}\n")
    ends = "--good", commits[0], "--bad", commits[1]
    result = cliffless(
        "bisect", write_model(tmp_path / "m.onnx"), "--repo", repo.folder, "--engine", adapter, *ends, *QUICK
    )
    assert result.code == 2 and "not in the commit's worktree" in result.err


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--good", "onnxruntime==1.0"], "both ends"),
        (["--good", "v1", "--bad", "v2"], "with --repo"),
        (["--good", "onnxruntime==1.0", "--bad", "openvino==2.0"], "only in their release"),
        (["--good", "v1", "--bad", "v2", "--repo", os.devnull], "not a git repository"),
    ],
)
def test_wrong_ends_say_why(arguments, reason):
    result = cliffless("bisect", "zoo:mobilenetv2", *arguments)
    assert result.code == 2 and reason in result.err
