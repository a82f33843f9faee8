"""Opens a session's model on the GPU that was asked for, or else on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cliffless.runtime import container
from cliffless.runtime.cache import Cache
from cliffless.runtime.device import NoGpuError, require_runnable
from cliffless.session import loading
from cliffless.session.options import SessionOptions, Settings, thread_count
from cliffless.session.precision import checked_precision, on_cpu, on_gpu, warn_unless_compiled_in
from cliffless.session.providers import CudaOptions, warn_of_fallback
from cliffless.session.runners import Runner, Variants, make_runner, runner_for
from cliffless.session.source import Source


class Opened(NamedTuple):
    runner: Runner | Variants
    open_runner: Callable[[tuple[str, ...]], Runner | Variants]  # for calls that feed these inputs with defaults
    cuda: CudaOptions | None  # None on the CPU


def _open_runner(
    source: Source, settings: Settings, cache: Cache, threads: int, overridden: tuple[str, ...]
) -> Runner | Variants:
    return make_runner(partial(loading.load, source, settings._replace(overridden=overridden), cache), threads)


def open_session(source: Source, options: SessionOptions, cuda: CudaOptions | None, compiled: bytes | None) -> Opened:
    """`compiled` is the program that a pickle holds in place of its model."""
    threads = thread_count(options)
    precision = checked_precision(options.precision, "SessionOptions.precision")
    settings = Settings.of(options)._replace(device_id=cuda.device_id if cuda else 0)
    cache = Cache(enabled=options.enable_cache)
    is_compiled = source.is_compiled or compiled is not None
    if cuda and not is_compiled:
        try:
            for_gpu = cuda.applied_to(settings)._replace(precision=on_gpu(precision))
            open_on_gpu = partial(_open_runner, source, for_gpu, cache, threads)
            cuda.require_supported()
            return Opened(open_on_gpu(()), open_on_gpu, cuda)
        except NoGpuError as error:
            warn_of_fallback(error)
    if not is_compiled:
        settings = settings._replace(precision=on_cpu(precision))
    open_runner = partial(_open_runner, source, settings, cache, threads)
    if compiled is None:
        runner = open_runner(())
    else:
        program = container.from_bytes(compiled, source.name)._replace(device_id=settings.device_id)
        require_runnable(program, source.name)
        runner = runner_for(program, threads)
    if is_compiled and isinstance(runner, Runner):
        warn_unless_compiled_in(precision, runner.executor.program.target, source.name)
    # A compiled program runs where it was compiled for, whatever the providers say.
    if isinstance(runner, Runner) and runner.executor.program.device == "cuda":
        cuda = cuda or CudaOptions()
        cuda.require_supported()
        return Opened(runner, open_runner, cuda._replace(use_tf32="tf32" in runner.executor.program.target["features"]))
    if cuda and is_compiled:
        warn_of_fallback(f"{source.name} was compiled for the CPU")
    return Opened(runner, open_runner, None)
