"""A program that is loaded on a GPU."""

from __future__ import annotations

import struct
import warnings
from functools import cache
from typing import Any

import numpy as np

from cliffless.runtime import abi
from cliffless.runtime.cuda import layout
from cliffless.runtime.cuda.context import GpuContext
from cliffless.runtime.cuda.gpu import Resource, open_gpu
from cliffless.runtime.cuda.stream import Stream
from cliffless.runtime.executor import Executor
from cliffless.runtime.native import address_of
from cliffless.runtime.program import Array, Program

MOST_DYNAMIC_SHARED_BYTES = 8  # an attribute of a function


@cache
def _warn_once() -> None:
    warnings.warn(
        "cliffless's CUDA back end is untested on hardware: it has run only against a simulated driver."
        " Compare its results with the CPU's before you rely on them",
        RuntimeWarning,
        stacklevel=1,
    )


class GpuExecutor(Executor):
    """Each call in progress has a stream of its own."""

    def __init__(self, program: Program, threads: int = 0):
        self.gpu = open_gpu(program.device_id)
        _warn_once()
        cubins = layout.cubin_names(program.image)
        uses_cpu = any(step["symbol"] not in cubins and not step["host"] for step in program.steps)
        self._modules: list[Resource] = []
        self._functions = np.zeros(len(cubins), np.uint64)
        with self.gpu:
            for name in sorted(cubins):
                self._load_cubin(program, name)
            super().__init__(program, threads if uses_cpu else 1, device=Stream(self.gpu))
        del self._device  # it served to copy the weights

    def _load_cubin(self, program: Program, name: str) -> None:
        start, size = program.image.symbols[name]
        header = struct.unpack_from("<4q", program.image.code, start)
        cubin = program.image.code[start + layout.HEADER_BYTES : start + size]
        module = Resource(self.gpu, "cuModuleLoadData", "cuModuleUnload", address_of(cubin))
        self._modules.append(module)
        terminated = name.encode() + b"\0"
        function = self.gpu.api.result("cuModuleGetFunction", module.handle, address_of(terminated))
        self.gpu.api.call("cuFuncSetAttribute", function, MOST_DYNAMIC_SHARED_BYTES, header[layout.HEADER_SHARED_BYTES])
        self._functions[header[layout.HEADER_NUMBER]] = function

    def _new_context(self) -> GpuContext:
        fixed = self._fixed | {abi.HOST_WEIGHTS: address_of(self.program.weights)}
        context = GpuContext(self.program, self._enter, self._host_steps, fixed, Stream(self.gpu), self._limit)
        context.state[layout.FUNCTIONS] = self._functions.ctypes.data
        context.state[layout.FIRST_CUBIN] = self.image.function_address(layout.CUBINS_SYMBOL)
        return context

    def prepare(self) -> None:
        with self.gpu:
            super().prepare()

    def run(self, *arguments: Any, **keywords: Any) -> list[Array]:
        with self.gpu:
            return super().run(*arguments, **keywords)
