import shutil

import pytest

from cliffless.measure.bisection import repository
from cliffless.measure.bisection.builds import Build
from cliffless.measure.engines.errors import EngineError
from tests.measure.repositories import Repository
from tests.measure.support import QUICK, cliffless


@pytest.fixture
def origin(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GIT_NO_LAZY_FETCH", raising=False)
    origin = Repository(tmp_path / "server/project")
    origin.git("config", "uploadpack.allowFilter", "true")
    return origin


def build(clone, commit, command=""):
    return Build(repository.Repository(clone.folder), command, commit)


@pytest.mark.parametrize("options", [["--filter=blob:none"], ["--filter=tree:0", "--depth=4", "--origin=upstream"]])
def test_a_partial_clone_blames_the_right_commit_and_is_left_as_it_was(origin, tmp_path, options):
    commits = [origin.commit("time", text) for text in ("9", "10", "10.0", "20", "20.0")]
    clone = Repository(tmp_path / "clone", *options, origin.folder.as_uri())
    before = clone.snapshot()
    # Without its file, a commit would pass for a fast one.
    engine = "--engine", "cmd:cat time || echo 10", "--parse", r"(?m)^([0-9.]+)$"
    result = cliffless("bisect", "-", "--repo", clone.folder, "--good", commits[1], "--bad", "main", *engine, *QUICK)
    assert (result.code, result.report["culprit"]) == (0, commits[3])
    assert clone.snapshot() == before


def test_a_partial_clone_without_its_remote_builds_nothing(origin, tmp_path):
    old, _ = (origin.commit("time", text) for text in ("10", "20"))
    clone = Repository(tmp_path / "clone", "--filter=blob:none", origin.folder.as_uri())
    shutil.rmtree(origin.folder)
    with pytest.raises(EngineError):
        build(clone, old).make()
    assert not build(clone, old).is_ready()


def test_a_worktree_that_lacks_a_file_is_never_built(origin):
    commit = origin.commit("kernel.c", "lost")
    blob = origin.git("rev-parse", "HEAD:kernel.c")
    (origin.folder / ".git/objects" / blob[:2] / blob[2:]).unlink()
    with pytest.raises(EngineError, match=r"kernel\.c"):
        build(origin, commit).make()
    assert not build(origin, commit).is_ready()


def test_a_build_that_the_first_release_kept_is_made_again(origin):
    kept = build(origin, origin.commit("time", "10"))
    kept.worktree.mkdir(parents=True)
    (kept.folder / "built").touch()
    assert not kept.is_ready()


@pytest.mark.parametrize("remote", [None, "origin", "upstream", "a relative path"])
def test_a_build_finds_its_tags_and_its_submodules_with_relative_urls(origin, tmp_path, remote):
    Repository(tmp_path / "server/kernels").commit("kernel.c", "fast")
    origin.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", "../kernels")
    commit = origin.commit("notes", "")
    origin.git("tag", "-a", "v1", "-m", "One")
    clone = origin
    if remote:
        name = "upstream" if remote == "upstream" else "origin"
        clone = Repository(tmp_path / "clone", f"--origin={name}", origin.folder.as_uri())
    if remote == "a relative path":
        clone.git("remote", "set-url", "origin", "../server/project")
    made = build(clone, commit, "git -c protocol.file.allow=always submodule update --init && git describe > version")
    made.make()
    assert (made.worktree / "kernels/kernel.c").read_text() == "fast"
    assert (made.worktree / "version").read_text() == "v1\n"
