"""Compiles kernels with Triton, which needs no GPU for it, and lays the cubins after a program's own code."""

from __future__ import annotations

import importlib.util
import struct
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from cliffless.cuda.kernels.writer import TritonKernel
from cliffless.cuda.targets import Architecture
from cliffless.runtime.cuda import layout
from cliffless.runtime.device import NoGpuError
from cliffless.runtime.program import Image
from cliffless.runtime.systems import system

_WARP = 32
_MOST_THREADS = 8
_TRITON = "3.6."  # the launcher relies on its calling convention
_ADVICE = "run pip install 'cliffless[cuda]'"


class Cubin(NamedTuple):
    code: bytes
    shared_bytes: int


def require_triton() -> None:
    try:
        import triton
    except ImportError as error:
        raise NoGpuError(f"compiling for a GPU needs Triton; {_ADVICE}") from error
    if not triton.__version__.startswith(_TRITON):
        raise NoGpuError(f"compiling for a GPU needs Triton {_TRITON}x, and this is {triton.__version__}; {_ADVICE}")


def load_function(source: TritonKernel, folder: Path) -> Any:
    """Triton reads a function's text from its file."""
    file = folder / f"{source.name}.py"
    file.write_text(source.text)
    specification = importlib.util.spec_from_file_location(source.name, file)
    assert specification and specification.loader
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return getattr(module, source.name)


def run_triton(source: TritonKernel, architecture: Architecture, folder: Path) -> Any:
    """Triton's result, with the deepest pipeline that fits in shared memory."""
    import triton
    from triton.backends.compiler import GPUTarget

    types = {parameter.name: parameter.type for parameter in source.parameters}
    hints = {
        (position,): [["tt.divisibility", parameter.divisor]]
        for position, parameter in enumerate(source.parameters)
        if parameter.divisor > 1
    }
    function = triton.compiler.ASTSource(load_function(source, folder), types, attrs=hints)
    target = GPUTarget("cuda", architecture.capability, _WARP)
    # Outside products, a multiplication and an addition round separately, as they do on the CPU.
    options = {"num_warps": source.warps, "enable_fp_fusion": source.stages > 1}
    for stages in range(source.stages, 0, -1):
        compiled = triton.compile(function, target, options | {"num_stages": stages})
        if compiled.metadata.shared <= architecture.shared_bytes:
            break
    return compiled


def compile_kernel(source: TritonKernel, architecture: Architecture, folder: Path) -> Cubin:
    try:
        compiled = run_triton(source, architecture, folder)
    except Exception as error:  # its own, those of its native passes, and the system's about its cache folder
        raise NoGpuError(f"Triton cannot compile {source.name} for {architecture.name}: {error}") from error
    return Cubin(compiled.asm["cubin"], compiled.metadata.shared)


def with_cubins(
    image: Image,
    sources: Sequence[TritonKernel],
    architecture: Architecture,
    progress: Callable[[int, int], None] | None,
) -> Image:
    """Each cubin follows a header, to which its symbol points."""
    code = bytearray(image.code)
    symbols = dict(image.symbols)

    def append(name: str, content: bytes) -> None:
        code.extend(bytes(-len(code) % layout.HEADER_BYTES))
        symbols[name] = [len(code), len(content)]
        code.extend(content)

    append(layout.CUBINS_SYMBOL, b"")
    threads = min(system.usable_cores(), _MOST_THREADS)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(threads) as pool:
        cubins = pool.map(partial(compile_kernel, architecture=architecture, folder=Path(folder)), sources)
        for number, (source, cubin) in enumerate(zip(sources, cubins)):
            header = struct.pack("<4q", number, source.warps * _WARP, cubin.shared_bytes, source.argument_count)
            append(source.name, header.ljust(layout.HEADER_BYTES, b"\0") + cubin.code)
            if progress:
                progress(number + 1, len(sources))
    return Image(bytes(code), symbols, image.imports)
