"""The user's git repository, which is only ever read, and the worktrees that are made from it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from cliffless.errors import InputError
from cliffless.measure.engines.errors import EngineError
from cliffless.measure.inputs.files import user_path
from cliffless.measure.inputs.folding import folded_list

# Inside a hook or `git rebase --exec`, these would point every git command at the user's own checkout.
_GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_FETCH_SETTING = re.compile(
    r"remote\..+\.(url|promisor|partialclonefilter|uploadpack|proxy)|(url|credential|protocol)\..+|core\.sshcommand"
)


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
        """Check a commit out in a new repository that borrows this one's objects, and fetches as this one would."""
        worktree.mkdir(parents=True)
        self._lend_history(worktree)
        for key, value in self._fetch_settings():
            _git(worktree, "config", "--add", key, value)
        _git(worktree, "-c", "core.sparseCheckout=false", "checkout", "--quiet", "--detach", commit)
        # git 2.39 leaves out a file whose content it cannot read, and exits with 0.
        missing = _git(worktree, "diff-index", "--name-only", "--diff-filter=D", commit, "--").splitlines()
        if missing:
            files = folded_list([(file, "") for file in missing])
            cure = "the repository is damaged, or is a partial clone that cannot reach its remote"
            raise EngineError(f"the checkout of {commit[:10]} lacks {files}: {cure}")

    def _lend_history(self, worktree: Path) -> None:
        """Do what `git clone --shared` does, which cannot clone a repository that is both shallow and partial."""
        _git(worktree, "init", "--quiet", f"--object-format={self._git('rev-parse', '--show-object-format')}")
        (worktree / ".git/objects/info/alternates").write_bytes(os.fsencode(self.git_folder / "objects") + b"\n")
        if (self.git_folder / "shallow").exists():
            shutil.copyfile(self.git_folder / "shallow", worktree / ".git/shallow")
        # Builds take their version from the tags.
        references = self._git("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags")
        lines = references.replace(" refs/heads/", " refs/remotes/origin/").splitlines()
        (worktree / ".git/packed-refs").write_bytes("".join(f"{line}\n" for line in lines).encode())

    def _fetch_settings(self) -> list[tuple[str, str]]:
        """Return the settings by which a partial clone gets its files, and a relative submodule URL its base."""
        entries = [entry.partition("\n") for entry in self._git("config", "--local", "--includes", "-lz").split("\0")]
        settings = [(key, value if separator else "true") for key, separator, value in entries]
        kept = [(key, self._absolute(key, value)) for key, value in settings if _FETCH_SETTING.fullmatch(key)]
        values = dict(settings)
        if promisor := values.get("extensions.partialclone"):  # as git before 2.24 wrote it
            kept.append((f"remote.{promisor}.promisor", "true"))
        if "remote.origin.url" not in values:
            # A detached checkout resolves submodules against origin, and a branch against its own remote.
            remote = values.get(f"branch.{self._git('branch', '--show-current')}.remote")
            kept.append(("remote.origin.url", dict(kept).get(f"remote.{remote}.url", str(self._top_folder))))
        return kept

    def _absolute(self, key: str, value: str) -> str:
        """A remote may be a path from the top of the checkout."""
        is_path = key.endswith(".url") and ":" not in value and not value.startswith("~")
        return os.path.normpath(self._top_folder / value) if is_path else value

    @property
    def _top_folder(self) -> Path:
        return self.git_folder.parent if self.git_folder.name == ".git" else self.git_folder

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
