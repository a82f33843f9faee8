"""A `Program` as a shared library with a C interface, which needs neither Python nor LLVM.

The library holds the program's own machine code, unchanged. `runtime.c` answers its events as `cliffless.runtime` does.
"""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from cliffless.codegen.targets import Target
from cliffless.cpu.library import sources
from cliffless.cpu.targets import NEON
from cliffless.errors import CliffError, InputError, UnsupportedError
from cliffless.runtime.program import Program

_MOST_WEIGHT_BYTES = 2**31 - 2**26  # code reaches its data by 32-bit offsets
_ELF_MACHINES = {False: 62, True: 183}  # by whether it is Arm
# Workers never end, so the library must never be unloaded.
_FLAGS = ("-std=c11", "-O2", "-fPIC", "-shared", "-pthread", "-Wl,-z,nodelete", "-Wl,-z,defs")


def find_c_compiler(command: str | None, target: Target) -> list[str]:
    """`command`, or else `$CC` or `cc` for this machine, and GCC's cross compiler for another."""
    if target.system != "linux":
        raise UnsupportedError(
            f"a C library is only for Linux, and the target is {target.name}. Use a .cliff file, or another --target"
        )
    architecture = "aarch64" if target.is_arm else "x86_64"
    is_native = (platform.system(), platform.machine()) == ("Linux", architecture)
    usual = os.environ.get("CC") or "cc" if is_native else f"{architecture}-linux-gnu-gcc"
    words = [command] if command and shutil.which(command) else shlex.split(command or usual)
    if not words or not shutil.which(words[0]):
        raise InputError(
            f"a library needs a C compiler for {architecture}, and {command or usual!r} was not found."
            " Install it, or name another with --cc"
        )
    return [os.path.abspath(shutil.which(words[0]) or ""), *words[1:]]


def _check_supported(program: Program) -> None:
    hosted = [step["nodes"][0] if step["nodes"] else ("", step["kernel"]) for step in program.steps if step["host"]]
    if hosted:
        listed = ", ".join(dict.fromkeys(f"{operator} (node {name!r})" for name, operator in hosted))
        raise UnsupportedError(f"a C library cannot hold operators that run in NumPy: {listed}. Use a .cliff file")
    for port in (*program.inputs, *program.outputs):
        if "codec" in port["details"]:
            raise UnsupportedError(f"a C library cannot pass {port['name']!r}, a {port['type']}. Use a .cliff file")
    if len(program.weights) > _MOST_WEIGHT_BYTES:
        raise UnsupportedError(f"a C library holds at most {_MOST_WEIGHT_BYTES:,} bytes of weights. Use a .cliff file")


def symbol_prefix(library: Path) -> str:
    """libface-finder.so.1 gives face_finder."""
    name = re.sub(r"\W+", "_", library.name.partition(".so")[0].removeprefix("lib"), flags=re.ASCII).strip("_")
    # Generated code has a `cliffless_run` of its own.
    return name if name[:1].isalpha() and name != "cliffless" else f"model_{name}".rstrip("_")


def build(program: Program, library: Path, compiler: list[str]) -> Path:
    """Writes the library, and its header beside it. Returns the header's path."""
    _check_supported(program)
    prefix = symbol_prefix(library)
    arm = program.target["name"] == NEON.name
    header = library.with_name((library.name.partition(".so")[0] or prefix) + ".h")
    # The library is made beside its place and then renamed, since a running program may have the old one mapped.
    with tempfile.TemporaryDirectory(dir=library.parent, prefix=".cliffless") as temporary:
        folder = Path(temporary)
        for name, content in sources.files(program, prefix, arm=arm).items():
            (folder / name).write_bytes(content)
        soname = ["-Xlinker", "-soname", "-Xlinker", library.name]
        command = [*compiler, *_FLAGS, *soname, "runtime.c", "program.s", "-o", "library.so", "-lm"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if result.returncode or not _is_for(folder / "library.so", arm=arm):
            details = "".join(f"\n{line}" for line in result.stderr.splitlines()[:12])
            raise CliffError(f"{compiler[0]} could not link for {program.target['name']}; see --cc{details}")
        (folder / "library.so").replace(library)
        (folder / "interface.h").replace(header)
    return header


def _is_for(library: Path, *, arm: bool) -> bool:
    if not library.is_file():
        return False
    with library.open("rb") as file:
        return int.from_bytes(file.read(20)[18:], "little") == _ELF_MACHINES[arm]
