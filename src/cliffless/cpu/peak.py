"""Measures what one core can do, for profiles to compare with."""

from __future__ import annotations

import ctypes
import time

import numpy as np

from cliffless.codegen.function import Function, Variable
from cliffless.cpu.backend import build_image
from cliffless.cpu.targets import host_target
from cliffless.runtime.native import LoadedImage

_CHAINS = 12  # of multiply-adds that do not wait for each other
_TRIPS = 500_000
_ATTEMPTS = 15


def measure_gflops() -> float:
    """The rate of float32 multiply-adds that touch no memory: the best of several short bursts."""
    target = host_target()
    code = Function("peak", target, 1)
    lanes = target.lanes(np.dtype(np.float32))
    seed = code.parameters[0].to(np.float32).splat(lanes)
    factor = 1 / seed
    chains = [Variable(seed + index) for index in range(_CHAINS)]
    with code.loop(0, code.parameters[0]):
        for chain in chains:
            chain.value = chain.value.multiply_add(factor, seed)
    total = sum((chain.value for chain in chains), seed)
    code.return_value(sum(total.lane(lane).to(np.int64) for lane in range(lanes)))
    routine = code.finish()
    image = LoadedImage(build_image([routine], target))
    burst = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(image.function_address(routine.name))

    def nanoseconds() -> int:
        start = time.perf_counter_ns()
        burst(_TRIPS)
        return time.perf_counter_ns() - start

    return 2 * _CHAINS * lanes * _TRIPS / min(nanoseconds() for _ in range(_ATTEMPTS))
