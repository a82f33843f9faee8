"""The user's git repository, which is only ever read, and the worktrees that are made from it."""

import os
import shutil
import subprocess
from pathlib import Path

from cliffless.errors import InputError
from cliffless.measure.engines.errors import EngineError
from cliffless.measure.inputs.files import user_path

# Inside a hook or `git rebase --exec`, these would point every git command at the user's own checkout.
_GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


class Repository:
    def __init__(self, path: Path) -> None:
        self._folder = user_path(path).absolute()
        try:
            self.git_folder = (self._folder / self._git("rev-parse", "--git-common-dir")).resolve()
        except EngineError as error:
            raise InputError(f"--repo {path} is not a git repository: {error}") from None

    def commit(self, revision: str) -> str:
        """Return the full hash of a revision."""
        try:
            return self._git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except EngineError:
            raise InputError(f"{revision} is not a commit in {self._folder}") from None

    def title(self, commit: str) -> str:
        return self._git("log", "-1", "--no-show-signature", "--format=%h %s", commit)

    def merge_bases(self, one: str, other: str) -> list[str]:
        try:
            return self._git("merge-base", "--all", one, other).split()
        except EngineError:
            return []

    def parents(self, old: str, new: str) -> dict[str, list[str]]:
        """Return the parents of each commit that `new` has and `old` lacks, with every commit after its own."""
        lines = self._git("rev-list", "--parents", "--topo-order", "--reverse", new, f"^{old}").splitlines()
        return {commit: parents for commit, *parents in map(str.split, lines)}

    def check_out(self, commit: str, worktree: Path) -> None:
        """Check a commit out in a new clone that borrows this repository's objects."""
        worktree.mkdir(parents=True)
        _git(worktree, "clone", "--quiet", "--shared", "--no-checkout", str(self.git_folder), ".")
        _git(worktree, "checkout", "--quiet", "--detach", commit)

    def _git(self, *arguments: str) -> str:
        return _git(self._folder, *arguments)


def without_git_locations() -> dict[str, str]:
    """Return our environment, for a program that runs git in a worktree."""
    return {name: value for name, value in os.environ.items() if name not in _GIT_LOCATIONS}


def _git(folder: Path, *arguments: str) -> str:
    if not shutil.which("git"):
        raise InputError("--repo needs git, which is not installed")
    command = ["git", "-C", str(folder), *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", env=without_git_locations())
    if done.returncode:
        raise EngineError(done.stderr.strip() or f"git {arguments[0]} failed")
    return done.stdout.strip()
