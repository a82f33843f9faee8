"""Compiles models for each target at two commits, and lists the programs and kernels that differ.

A refactoring of the compiler is neutral if this finds no difference. Names of symbols do not count. It exits 1 if
anything differs.
"""

import argparse
import contextlib
import hashlib
import importlib
import io
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILT_IN = ["zoo:mobilenetv2", "zoo:resnet50", "zoo:yolov4", "zoo:yolov7-face"]
# `--target` has no name for these. They are what `host` means on a CPU with VNNI.
WITH_FEATURES = {"x86-64-v3+avxvnni": ("x86-64-v3", "avxvnni"), "x86-64-v4+avx512vnni": ("x86-64-v4", "avx512vnni")}
TARGETS = ["x86-64-v2", "x86-64-v3", "x86-64-v4", *WITH_FEATURES, "aarch64-linux", "aarch64-linux:cortex-a76"]
TABLES = ("inputs", "outputs", "events", "metadata")


def digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


def summarise(program):
    """Digests of a program's parts, and of each step's machine code."""
    parts = {name: digest(getattr(program, name)) for name in ("instructions", "registers", "weights")}
    parts |= {name: digest(json.dumps(getattr(program, name), sort_keys=True).encode()) for name in TABLES}
    parts |= {"code": digest(program.image.code), "pool": digest(program.pool.code)}
    kernels = []
    for step in program.steps:
        start, size = program.image.symbols.get(step["symbol"], (0, 0))
        kernels.append([step["kernel"], digest(program.image.code[start : start + size])])
    return {"parts": parts, "kernels": kernels}


def add_targets_with_features():
    try:
        targets = importlib.import_module("cliffless.cpu.targets").TARGETS
    except ModuleNotFoundError:  # the first release
        targets = importlib.import_module("cliffless.codegen.targets").TARGETS
    for name, (base, feature) in WITH_FEATURES.items():
        targets[name] = replace(targets[base], features=(feature,))


def skip_llvm():
    """Makes each routine a function that returns the digest of its own text, which compiles at once."""
    machine = importlib.import_module("cliffless.codegen.machine")
    entry = "object_code" if hasattr(machine, "object_code") else "_object_code"  # as the first release has it
    compile_text = getattr(machine, entry)

    def compile_digest(target, text):
        name = re.search(r"^define i64 @(\S+?)\(", text, re.MULTILINE)[1]
        nameless = re.sub(r"@\w+_([0-9a-f]{12})\b", r"@\1", text)
        return compile_text(target, f"define i64 @{name}() {{ ret i64 {int(digest(nameless.encode())[:15], 16)} }}")

    setattr(machine, entry, compile_digest)


def compile_all(jobs, quick):
    """Runs in a process that imports cliffless from one commit. Prints a line of JSON for each job."""
    from cliffless.cli import app
    from cliffless.errors import CliffError
    from cliffless.runtime import container

    add_targets_with_features()
    if quick:
        skip_llvm()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.cliff")
        for model, target in jobs:
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    app(["compile", model, "--target", target, "-o", str(file)], standalone_mode=False)
                summary = summarise(container.from_bytes(file.read_bytes(), model))
            except CliffError as error:
                summary = {"parts": {"refusal": str(error)}, "kernels": []}
            print(json.dumps(summary), flush=True)


def source_at(commit, folder):
    """The folder that holds the package at a commit, or in the working tree for None."""
    if commit is None:
        return ROOT / "src"
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return Path(folder, "src")


def summaries(commit, jobs, quick):
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(source_at(commit, folder)), sys.path[0]])}
        code = f"import {Path(__file__).stem} as script; script.compile_all({jobs!r}, {quick})"
        with subprocess.Popen([sys.executable, "-P", "-c", code], env=environment, stdout=subprocess.PIPE) as process:
            yield from map(json.loads, process.stdout)
        if process.returncode:
            sys.exit(f"compiling at {commit or 'the working tree'} failed")


def differences(old, new):
    parts = [name for name in old["parts"] | new["parts"] if old["parts"].get(name) != new["parts"].get(name)]
    if parts:
        yield f"differs in {', '.join(parts)}"
    if len(old["kernels"]) != len(new["kernels"]):
        yield f"{len(old['kernels'])} steps became {len(new['kernels'])}"
        return
    for number, ((old_name, old_code), (new_name, new_code)) in enumerate(zip(old["kernels"], new["kernels"])):
        if old_code != new_code:
            yield f"step {number}: {old_name}" + ("" if old_name == new_name else f" became {new_name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="a commit")
    parser.add_argument("new", nargs="?", help="another commit; by default the working tree")
    parser.add_argument("--models", nargs="+", default=BUILT_IN, help="by default the built-in networks")
    parser.add_argument("--targets", nargs="+", default=TARGETS, choices=TARGETS, metavar="TARGET")
    parser.add_argument("--quick", action="store_true", help="compare what LLVM is given, not what it makes of that")
    arguments = parser.parse_args()
    jobs = [(model, target) for model in arguments.models for target in arguments.targets]
    sides = [summaries(commit, jobs, arguments.quick) for commit in (arguments.old, arguments.new)]
    changed = 0
    for (model, target), old, new in zip(jobs, *sides, strict=True):
        lines = list(differences(old, new))
        changed += bool(lines)
        same = "refused alike" if "refusal" in new["parts"] else f"the same, {len(new['kernels'])} steps"
        print(f"{model}, {target}: " + "\n  ".join(lines or [same]), flush=True)
    print(f"{changed} of {len(jobs)} programs differ")
    sys.exit(changed > 0)


if __name__ == "__main__":
    main()
