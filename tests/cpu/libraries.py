"""Builds a model into a library, and the C example against it."""

import os
import subprocess
from pathlib import Path

import numpy as np

from tests.cli.commands import command

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/run_model.c"


def link_program(folder, source, compiler="cc"):
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{folder}", f"-L{folder}", "-lmodel", "-Wl,-rpath,$ORIGIN"]
    subprocess.run([compiler, source, *flags, "-o", folder / source.stem], check=True)
    return folder / source.stem


def build_example(folder, model, target="host", compiler="cc", *flags):
    library = folder / "libmodel.so"
    command("compile", model, "--target", target, "--emit", "library", "--cc", compiler, "-o", library, *flags)
    return link_program(folder, EXAMPLE, compiler)


def call_example(program, x, *launcher, threads=2):
    x.tofile(program.with_name("input"))
    arguments = [*launcher, program, str(threads), program.with_name("input"), *map(str, x.shape)]
    environment = {"PATH": os.environ["PATH"], "CLIFFLESS_THREADS": str(threads)}  # whatever cores this machine has
    return subprocess.run(arguments, capture_output=True, env=environment, timeout=900)


def run_example(program, x, dtypes, *launcher, threads=2):
    result = call_example(program, x, *launcher, threads=threads)
    assert result.returncode == 0, result.stderr
    outputs, offset = [], 0
    lines = [line for line in result.stderr.decode().splitlines() if line.startswith("output ")]
    for line, dtype in zip(lines, dtypes, strict=True):
        shape = tuple(map(int, line.partition(":")[2].split()))
        outputs.append(np.frombuffer(result.stdout, dtype, int(np.prod(shape)), offset).reshape(shape))
        offset += outputs[-1].nbytes
    return outputs
