"""Installs a Python for Windows and one for Arm beside this one. It needs micromamba, Wine and GCC for Arm."""

import shlex
import shutil
import subprocess
import sys

from tests.platforms.emulators import ARM, ARM_LIBRARIES, FOLDER, HERE, MACOS, WINDOWS, WINE_SETTINGS, run


def install(prefix, conda_platform, conda_packages, wheel_platform, site):
    create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix", prefix]
    subprocess.run([*create, "--platform", conda_platform, *conda_packages], check=True)
    wheels = ["--python-platform", wheel_platform, "--python-version", "3.11", "--only-binary=:all:"]
    add = [sys.executable, "-m", "uv", "--quiet", "pip", "install", "--target", prefix / site, *wheels]
    subprocess.run([*add, "--requirement", HERE / "requirements.txt"], check=True)


def write_launcher(launcher, *options):
    """The emulated Python takes this script for its own program, so that the processes it starts are emulated too."""
    emulator = shlex.join(["qemu-aarch64", "-L", ARM_LIBRARIES, *options])
    launcher.write_text(f'#!/bin/sh\nexec {emulator} -0 "$0" "$(dirname "$0")/python3.11" "$@"\n')
    launcher.chmod(0o755)


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    install(WINDOWS.parent, "win-64", ["python=3.11.16"], "x86_64-pc-windows-msvc", "Lib/site-packages")
    for command in ["wineboot", "--init"], ["winecfg", "-v", "win10"]:
        run(["wine", *command], WINE_SETTINGS).check_returncode()
    arm_packages = ["python=3.11.14", "libstdcxx=16.2.0"]
    install(ARM.parents[1], "linux-aarch64", arm_packages, "aarch64-manylinux_2_28", "lib/python3.11/site-packages")
    write_launcher(ARM, "-cpu", "cortex-a72")
    write_launcher(MACOS, "-cpu", "cortex-a76", "-p", "16384")
    stand_in = ["-shared", "-fPIC", HERE / "macos/lib_system.c", "-o", ARM.parents[1] / "lib/lib_system.so"]
    subprocess.run(["aarch64-linux-gnu-gcc", *stand_in], check=True)


if __name__ == "__main__":
    main()
