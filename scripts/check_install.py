"""Installs cliffless as a user would, from a wheel and from a git URL, and runs it outside the checkout."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UV = [sys.executable, "-m", "uv", "--quiet"]


def check_contents(wheel: Path) -> None:
    """The wheel is pure Python, holds every tracked file of the package, and shadows no other package."""
    tracked = subprocess.check_output(["git", "ls-files", "cliffless"], cwd=ROOT / "src", text=True).splitlines()
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    problems = [f"lacks {name}" for name in tracked if name not in names]
    problems += [f"holds {name}" for name in names if not name.startswith(("cliffless/", "cliffless-"))]
    if problems or not wheel.name.endswith("-py3-none-any.whl"):
        sys.exit(f"{wheel.name} {', '.join(problems) or 'is not pure Python'}")


def check_install(requirement: str, folder: Path) -> None:
    folder.mkdir()
    python, command = folder / "venv/bin/python", folder / "venv/bin/cliffless"
    subprocess.run([*UV, "venv", "--python", sys.executable, folder / "venv"], check=True)
    subprocess.run([*UV, "pip", "install", "--python", python, requirement], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["CLIFFLESS_CACHE"] = str(folder / "cache")

    def expect(text: str, *arguments: str | Path, status: int = 0) -> None:
        result = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
        if result.returncode != status or text not in result.stdout + result.stderr:
            sys.exit(f"{arguments}: expected {text!r} and status {status}, got {result}")

    expect("float32 1x1001", command, "run", "zoo:mobilenetv2")
    expect("cliffless", command, "bench", "zoo:mobilenetv2")
    expect("No module named 'onnxruntime'", python, "-c", "import onnxruntime", status=1)
    expect("CPU", command, "exec", "--", python, "-c", "import onnxruntime; print(onnxruntime.get_device())")
    expect("`images` extra", command, "run", "zoo:mobilenetv2", "--input", "cat.png", status=2)
    expect("`ray` extra", python, "-c", "import cliffless.ray", status=1)
    print(f"installs and runs: {requirement}")


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        subprocess.run([*UV, "build", "--out-dir", folder, ROOT], check=True)  # the wheel is built from the sdist
        (wheel,) = folder.glob("*.whl")
        check_contents(wheel)
        check_install(str(wheel), folder / "from-wheel")
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
        check_install(f"git+{ROOT.as_uri()}@{commit}", folder / "from-git")


if __name__ == "__main__":
    main()
