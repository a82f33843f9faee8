"""Lists and installs an engine's published releases, through uv and so with the user's index settings."""

import hashlib
import importlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.version import Version

from cliffless.errors import UnsupportedError
from cliffless.folders import cache_folder
from cliffless.measure.engines.engine import Engine
from cliffless.measure.engines.errors import EngineError

_FIRST_WITH_NUMPY_2 = {"onnxruntime": Version("1.19")}
_NONE_LEFT = re.compile(r"No solution(?!.*(was\s+not\s+found|could\s+not\s+be\s+queried))", re.DOTALL)


def interpreter(engine: Engine) -> str:
    """Return the Python that has this engine, installing a release on first use."""
    base = engine.python or sys.executable
    if not engine.release:
        return base
    origin = hashlib.sha256(f"{os.path.realpath(base)} {sys.version}".encode()).hexdigest()[:8]
    folder = cache_folder() / "releases" / f"{engine.package}-{engine.release}-{origin}"
    if not _python_in(folder).exists():
        _install(engine, base, folder)
    return str(_python_in(folder))


def published(engine: Engine, oldest: str, newest: str) -> list[str]:
    """Return the final releases strictly between two that have a wheel for this Python, oldest first.

    A list with a gap would blame the wrong release. uv says "No solution" at the end of a list, but also when it is
    offline or the index answers 401, 403 or 404. So a list is finished only once it has reached the older end.
    """
    _require_listed(engine, newest)  # which a stale copy of the index lacks
    found: list[str] = []
    while True:
        bound = Version(found[-1] if found else newest).public
        release, complaint = _latest(engine, f"<{bound}")
        if release and Version(release) > Version(oldest):
            found.append(release)
            continue
        if not release:
            # Only a yanked or a pre-release end can be passed unseen, and then uv has found the package.
            if not _NONE_LEFT.search(complaint):
                raise _listing_error(engine, complaint)
            _require_listed(engine, oldest)
        return found[::-1]


def requirements(engine: Engine) -> list[str]:
    """Return what has to be installed for a release."""
    old = Version(engine.release) < _FIRST_WITH_NUMPY_2.get(engine.kind, Version("0"))
    return [f"{engine.package}=={engine.release}", "numpy<2" if old else "numpy"]


def _latest(engine: Engine, specifier: str) -> tuple[str | None, str]:
    """Return the latest release that meets a specifier, if uv finds one, and what uv said."""
    prereleases = "allow" if specifier.startswith("==") else "disallow"
    arguments = "--no-deps", "--no-header", f"--prerelease={prereleases}", "--only-binary=:all:"
    python = engine.python or sys.executable
    done = _uv("pip", "compile", "-", *arguments, "--python", python, text=engine.package + specifier)
    match = re.search(r"^[\w.-]+==(\S+)", done.stdout, re.MULTILINE)
    return match[1] if match else None, done.stderr.strip()


def _require_listed(engine: Engine, release: str) -> None:
    found, complaint = _latest(engine, f"=={release}")
    if not found:
        raise _listing_error(engine, complaint)


def _listing_error(engine: Engine, complaint: str) -> EngineError:
    return EngineError(f"cannot list the releases of {engine.package}, so nothing was searched. uv said:\n{complaint}")


def _install(engine: Engine, base: str, folder: Path) -> None:
    """Build the environment aside and rename it, so that an interrupted or parallel install leaves no half."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        partial = Path(scratch) / "environment"
        for arguments in (
            ["venv", "--relocatable", "--no-project", "--python", base, str(partial)],
            ["pip", "install", "--only-binary=:all:", "--python", str(_python_in(partial)), *requirements(engine)],
        ):
            done = _uv(*arguments)
            if done.returncode:
                hint = f"If it needs another Python, write {engine.package}=={engine.release}@path/to/python."
                raise EngineError(f"cannot install {engine.package}=={engine.release}:\n{done.stderr.strip()}\n{hint}")
        if not _python_in(folder).exists():
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)


def _python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _uv(*arguments: str, text: str = "") -> subprocess.CompletedProcess[str]:
    try:
        program = importlib.import_module("uv").find_uv_bin()
    except (ImportError, FileNotFoundError):
        program = shutil.which("uv")
    if not program:
        raise UnsupportedError("installing a release needs uv: pip install 'cliffless[releases]'")
    command = [program, "--color=never", *arguments]
    return subprocess.run(command, input=text, capture_output=True, encoding="utf-8", errors="replace")
