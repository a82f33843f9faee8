"""The cold path: reads a model and compiles it. Importing this module imports LLVM."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from cliffless.codegen.targets import Target
from cliffless.compiler.backend import Backend
from cliffless.compiler.compilation import Compilation
from cliffless.compiler.pipeline import compile_model
from cliffless.compiler.threads import meanwhile
from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import host_target
from cliffless.errors import CliffError, InputError, ModelError
from cliffless.formats.identifiers import is_for_tflite_reader
from cliffless.formats.reading import read_model
from cliffless.formats.request import ModelEdits, Request, VariantNeededError
from cliffless.graph.model import Graph, Model
from cliffless.runtime.cache import Cache
from cliffless.runtime.container import MAGIC
from cliffless.session.loading import NO_VARIANT, Need, Variant
from cliffless.session.options import Settings
from cliffless.session.source import Source

_QUIET_SECONDS = 1.5


def read(source: Source, settings: Settings, variant: Variant = NO_VARIANT) -> Model | Need:
    if source.is_compiled:
        raise InputError(f"{source.name} is already compiled; give the model that it was made from")
    if settings.gpu:
        from cliffless.cuda.backend import require_compiler

        require_compiler(settings.gpu)
    data = source.read_unchecked()
    with meanwhile(partial(source.require_unchanged, data)):
        return _read(data, source, settings, variant)


def _read(data: bytes, source: Source, settings: Settings, variant: Variant) -> Model | Need:
    if data.startswith(MAGIC):
        raise ModelError(
            f"{source.name} holds compiled machine code, which is loaded only from a path that ends in .cliff."
            " If you trust it, give it such a name"
        )
    edits = source.read_edits()
    if edits.has_weights and is_for_tflite_reader(data):
        raise InputError(f"initializers can be added only to an ONNX model, which {source.name} is not")
    request = Request(
        path=Path(source.path) if source.path else None,
        extra_outputs=settings.extra_outputs,
        shape_hints=settings.shape_hints,
        fixed_values=variant.values,
        fixed_shapes=variant.shapes,
        least_shapes=variant.least_shapes,
        subgraph=settings.subgraph,
        overridden=frozenset(settings.overridden),
        edits=ModelEdits(*edits),
        data_folder=Path(source.data_folder) if source.data_folder else None,
    )
    try:
        model = read_model(data, request)
    except VariantNeededError as need:
        if set(need.values) <= set(variant.values) and set(need.shapes) <= {*variant.shapes, *variant.values}:
            raise ModelError(f"{source.name}: {need.reason}, and its inputs do not settle that") from need
        inputs, outputs = ([asdict(port) for port in ports] for ports in (need.inputs, need.outputs))
        return Need(list(need.values), list(need.shapes), need.reason, inputs, outputs, need.metadata)
    _check_hints(model, settings)
    return model


def _check_hints(model: Model, settings: Settings) -> None:
    ranks = {port.name: value.rank for port, value in zip(model.inputs, model.graph.inputs)}
    for name, shape in settings.shape_hints.items():
        if len(shape) not in ([ranks.get(name)] if name else ranks.values()):
            listed = ", ".join(f"{each!r} of {rank} axes" for each, rank in ranks.items()) or "none"
            subject = f"{list(shape)} for {name!r}" if name else list(shape)
            raise InputError(f"the shape hint {subject} fits no input. The model has {listed}")


def external_digests(model: Model) -> dict[str, str]:
    """The digest of each file beside the model, as the reader saw it."""
    digests = model.metadata.get("external_digests")
    return digests if isinstance(digests, dict) else {}


def _backend(model: Model, settings: Settings, target: Target) -> Backend:
    cpu = CpuBackend(target, frozenset(settings.disabled), bfloat16=settings.is_bfloat16)
    if not settings.gpu:
        return cpu
    from cliffless.cuda.backend import CudaBackend

    return CudaBackend.for_model(model.graph, cpu, settings.gpu, settings.precision, use_tf32=settings.use_tf32)


def compile_with_progress(
    model: Model,
    settings: Settings,
    source: Source,
    target: Target | None = None,
    dump: Callable[[str, Graph], None] | None = None,
    cache: Cache | None = None,
) -> Compilation:
    """On a terminal, a compile that takes a while shows how far it is, and then leaves the line clean."""
    began, shown = time.monotonic(), False
    on_terminal = sys.stderr is not None and not getattr(sys.stderr, "closed", True) and sys.stderr.isatty()

    def show(done: int, total: int) -> None:
        nonlocal shown
        if time.monotonic() - began > _QUIET_SECONDS:
            shown = True
            line = f"cliffless: compiling {os.path.basename(source.name)[:40]}, {done} of {total} kernels"
            print(f"\r{line}\033[K", end="", file=sys.stderr, flush=True)

    backend = _backend(model, settings, target or host_target(bfloat16=settings.is_bfloat16))
    try:
        return compile_model(model, backend, show if on_terminal else None, dump, cache)
    except CliffError as error:
        if source.path and os.path.basename(source.path) not in str(error):
            error.args = (f"{source.path}: {error}",)
        raise
    finally:
        if shown:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
