"""Importing this module registers every algorithm, by importing every module of the kernels."""

import importlib
import pkgutil

from cliffless.cpu import kernels
from cliffless.cpu.kernels.task import ALGORITHMS

__all__ = ["ALGORITHMS"]

for _module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
    importlib.import_module(_module.name)
