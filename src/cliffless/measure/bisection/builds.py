"""Builds commits in the cache folder, and keeps the builds that finish."""

import hashlib
import shutil
import subprocess
from pathlib import Path

from cliffless.folders import cache_folder
from cliffless.measure.bisection.repository import Repository, without_git_locations
from cliffless.measure.engines.commands import quoted
from cliffless.measure.engines.errors import EngineError
from cliffless.measure.engines.supervision import supervised

_SHOWN_LOG_CHARACTERS = 600


class Build:
    """One commit of one repository, built by one command."""

    def __init__(self, repository: Repository, command: str, commit: str) -> None:
        self._repository = repository
        self._command = command
        self._commit = commit
        key = hashlib.sha256(f"{repository.git_folder}\n{command}".encode()).hexdigest()[:12]
        self.folder = cache_folder() / "builds" / key / commit
        self.worktree = self.folder / "worktree"
        # The first release's mark, "built", does not say that the worktree was whole, so it counts for nothing.
        self._finished = self.folder / "built-whole"

    @property
    def environment(self) -> dict[str, str]:
        """A commit of cliffless gets its own cache, or it might run what another commit compiled."""
        return {"CLIFFLESS_WORKTREE": str(self.worktree), "CLIFFLESS_CACHE": str(self.folder / "cache")}

    def is_ready(self) -> bool:
        return self._finished.exists()

    def make(self) -> None:
        """Start from nothing, and raise EngineError if the commit cannot be checked out or built."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self._repository.check_out(self._commit, self.worktree)
        log = self.folder / "build.log"
        status = self._run_command(log)
        if status:
            ending = log.read_text(errors="replace").strip()[-_SHOWN_LOG_CHARACTERS:]
            raise EngineError(f"the build of {self._commit[:10]} exited with {status}; see {log}\n{ending}".strip())
        self._finished.touch()

    def _run_command(self, log: Path) -> int:
        with log.open("wb") as output:
            process = subprocess.Popen(
                self._command.replace("{worktree}", quoted(str(self.worktree))) or "exit 0",
                shell=True,
                cwd=self.worktree,
                env=without_git_locations() | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            with supervised(process):
                return process.wait()
