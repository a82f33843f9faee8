"""Importing this module registers every algorithm."""

from cliffless.cuda.kernels import convolutions, elementwise, gathering, products, reductions, windows
from cliffless.cuda.kernels.task import GpuTask

__all__ = ["GpuTask", "convolutions", "elementwise", "gathering", "products", "reductions", "windows"]
