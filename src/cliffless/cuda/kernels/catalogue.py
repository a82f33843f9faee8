"""Importing this module registers every algorithm, by importing every module of the kernels."""

import importlib
import pkgutil

from cliffless.cuda import kernels
from cliffless.cuda.kernels.task import GpuTask

__all__ = ["GpuTask"]

for _module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
    importlib.import_module(_module.name)
