"""Wrote programs.tar.xz, which holds small models and the .cliff file that the first release made of each.

Users keep such files, so the archive is never written again to make a test pass. To add a model, run this with the
first release's own code. The programs that are there come out the same.

    git worktree add ../first 45a3231
    make -C ../first .venv/installed-dev
    PYTHONPATH=../first:. ../first/.venv/bin/python tests/first_release/write.py
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import cliffless
from cliffless.runtime import container, host
from tests.first_release import onnx_models, tflite_models

COMMIT = "45a3231"
TARGET = "x86-64-v2"  # the oldest that the engine runs on
ARCHIVE = Path(__file__).with_name("programs.tar.xz")


def require_first_release():
    git = ["git", "-C", Path(cliffless.__file__).parent]
    found = subprocess.check_output([*git, "describe", "--always", "--dirty", "--exclude=*", "--abbrev=7"], text=True)
    if found.strip() != COMMIT:
        sys.exit(f"this needs cliffless at {COMMIT}, and has it at {found.strip()}\n\n{__doc__}")


def compile_model(source):
    """The path of the .cliff file, which the command line writes as it does for a user."""
    compiled = source.with_suffix(".cliff")
    command = [sys.executable, "-m", "cliffless", "compile", source.name, "-o", compiled.name, "--target", TARGET]
    subprocess.run(command, cwd=source.parent, check=True)
    return compiled


def require_every_host_step(files):
    programs = [container.from_bytes(file.read_bytes(), file.name) for file in files]
    called = {event.get("function") for program in programs for event in program.events}
    # This release no longer writes `non_zero`. tests/runtime/first_release.cliff calls it.
    if missing := set(host._MODULES) - called - {"non_zero"}:
        sys.exit(f"no program calls the host steps {sorted(missing)}")


def pack(files):
    with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        for file in sorted(files):
            member = tarfile.TarInfo(file.name)  # with no owner or time, so that equal files give an equal archive
            member.size = file.stat().st_size
            with file.open("rb") as content:
                archive.addfile(member, content)


def main():
    require_first_release()
    models = {f"{make.__name__}.onnx": make().SerializeToString() for make in onnx_models.MODELS}
    models |= {f"{make.__name__}.tflite": make() for make in tflite_models.MODELS}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in models.items():
            Path(folder, name).write_bytes(content)
        require_every_host_step([compile_model(Path(folder, name)) for name in models])
        pack(Path(folder).iterdir())


if __name__ == "__main__":
    main()
