"""Finds a model's program: in its .cliff file, in the cache, or by compiling it."""

from __future__ import annotations

import gc
import os
import stat
import sys
from _thread import RLock
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from cliffless.errors import InputError, UnsupportedError, needs_package
from cliffless.runtime import container
from cliffless.runtime.cache import Cache, portable_key
from cliffless.runtime.device import require_runnable
from cliffless.runtime.environment import is_on
from cliffless.runtime.program import Array, Json, Program
from cliffless.session.entries import Wanted, why_missed
from cliffless.session.options import Settings
from cliffless.session.source import Source, open_model

if TYPE_CHECKING:
    from cliffless.codegen.targets import Target

_OBJECTS_BETWEEN_COLLECTIONS = 500_000
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH

# A fork waits for a compile to end, or the child would inherit LLVM and the import system half-way through.
_compiling = RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


class Variant(NamedTuple):
    """The inputs whose values, or whose shapes, a program takes as known."""

    values: dict[str, Array]
    shapes: dict[str, tuple[int, ...]]
    least_shapes: dict[str, tuple[int, ...]]  # only bounds, as in `Request`


class Need(NamedTuple):
    """A model's ranks or axes depend on these inputs, so it has a program for each `Variant`."""

    values: list[str]
    shapes: list[str]
    reason: str
    inputs: list[Json]
    outputs: list[Json]
    metadata: Json


NO_VARIANT = Variant({}, {}, {})


def read_compiled(source: Source) -> Program:
    """A mapping would follow a file that is written over, so processes share only one that is read-only."""
    with open_model(source.name) as file:
        descriptor = file.fileno()
        may_map = not os.fstat(descriptor).st_mode & _WRITABLE
        if container.is_bundle(descriptor):
            from cliffless.runtime.bundle import Bundle  # which the warm start of other files does without

            bundle = Bundle(descriptor, source.name)
            return bundle.read(bundle.require_best(), may_map=may_map)
        return container.read(descriptor, source.name) if may_map else container.read_copy(descriptor, source.name)


def _open_compiled(source: Source, settings: Settings) -> Program:
    if settings.overridden:
        raise InputError(
            f"input {settings.overridden[0]!r} cannot be fed, since its default is compiled into {source.name}."
            " Open the ONNX model instead, or remove that initializer from it and compile it again"
        )
    program = read_compiled(source)._replace(device_id=settings.device_id)
    require_runnable(program, source.name)
    missing = set(settings.extra_outputs) - {port["name"] for port in program.outputs}
    if missing or settings.disabled:
        field = "extra_outputs" if missing else "disabled_algorithms"
        raise InputError(f"SessionOptions.{field} cannot change {source.name}, which is compiled; open its source")
    return program


def load(source: Source, settings: Settings, cache: Cache, variant: Variant = NO_VARIANT) -> Program | Need:
    if source.is_compiled:
        return _open_compiled(source, settings)
    found = _find(source, settings._replace(device_id=0), cache, variant)  # GPUs of one kind share a program
    return found._replace(device_id=settings.device_id) if isinstance(found, Program) else found


def _wanted(source: Source, settings: Settings, variant: Variant = NO_VARIANT) -> Wanted:
    values = {name: [array.dtype.str, array.shape, array.tobytes().hex()] for name, array in variant.values.items()}
    return Wanted(source, settings, [values, variant.shapes, variant.least_shapes])


def _find(source: Source, settings: Settings, cache: Cache, variant: Variant) -> Program | Need:
    wanted = _wanted(source, settings, variant)
    for key in wanted.usable_keys():
        if found := _look_up(key, source, cache):
            return found
    key = wanted.own_key()
    with _compiling:
        if found := _look_up(key, source, cache):  # another thread may have been compiling the same model
            return found
        if is_on("CLIFFLESS_EXPLAIN_MISSES"):
            _explain_miss(wanted, cache)
        try:
            found = _compile(key, wanted, cache, variant)
        except ModuleNotFoundError as error:
            raise _cannot_compile(wanted, cache, error) from error
    if isinstance(found, Program):
        container.make_resident(found)  # only now that the compiler's copy of the weights is gone
    return found


def _explain_miss(wanted: Wanted, cache: Cache) -> None:
    from cliffless.escaping import printable

    print(printable(f"cliffless: compiling {wanted.source.name}: {why_missed(wanted, cache)}"), file=sys.stderr)


def _cannot_compile(wanted: Wanted, cache: Cache, error: ModuleNotFoundError) -> UnsupportedError:
    lack = needs_package(f"compiling {wanted.source.name}", error)
    return UnsupportedError(f"{lack}. It must be compiled because {why_missed(wanted, cache)}")


def fill(source: Source, settings: Settings, cache: Cache, target: Target) -> None:
    """Compiles a model into the cache for every machine that can run `target`, unless it is there."""
    if source.is_compiled:
        raise InputError(f"{source.name} is already compiled, and needs no cache")
    if not is_filled(source, settings, cache, target):
        wanted = _wanted(source, settings)
        with _compiling:
            _compile(_filled_key(wanted, target), wanted, cache, NO_VARIANT, target)


def is_filled(source: Source, settings: Settings, cache: Cache, target: Target) -> bool:
    return _look_up(_filled_key(_wanted(source, settings), target), source, cache) is not None


def _filled_key(wanted: Wanted, target: Target) -> str:
    return wanted.filled_key({"name": target.name, "features": target.features})


def _look_up(key: str, source: Source, cache: Cache) -> Program | Need | None:
    if program := cache.load_program(key):
        return program
    if not (note := cache.load_note(key)):
        return None
    if "need" in note:
        return _pinning_files(Need(*note["need"]), source, cache)
    digests = source.external_digests(note["external_files"], cache)
    if digests and (program := cache.load_program(portable_key(key, digests))):
        source.pin(digests)
    return program


def _pinning_files(need: Need, source: Source, cache: Cache) -> Need:
    """Variants are compiled by later calls, which must find the external data as it is now."""
    for file in need.metadata.get("external_files", ()):
        # A missing file is an error of the variant that reads it.
        source.pin(source.external_digests([file], cache) or {})
    return need


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A compile makes many objects that last until its end, which the collector would go through again and again."""
    youngest, *older = gc.get_threshold()
    gc.set_threshold(youngest and max(youngest, _OBJECTS_BETWEEN_COLLECTIONS), *older)  # 0 means never
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


@_rare_collections()
def _compile(key: str, wanted: Wanted, cache: Cache, variant: Variant, target: Target | None = None) -> Program | Need:
    """With a `target`, this fills the cache for other machines."""
    from cliffless.compiler.threads import meanwhile
    from cliffless.session import compiling

    source, settings, _ = wanted
    model = compiling.read(source, settings, variant)
    if isinstance(model, Need):
        if target:
            raise UnsupportedError(f"{source.name} cannot be compiled ahead of time: {model.reason}")
        cache.store_note(key, {"need": model})
        return _pinning_files(model, source, cache)
    digests = compiling.external_digests(model)
    source.pin(digests)
    unfinished = compiling.compile_with_progress(model, settings, source, target, cache=cache).unfinished
    del model  # so that each of its tensors is freed once it is packed
    program = unfinished.finish(frees_memory=True)
    if digests:
        cache.store_note(key, {"external_files": list(digests)})
        key = portable_key(key, digests)
    with meanwhile(lambda: source.remember_digests(digests, cache)):
        cache.store_program(key, program, wanted.origin(filled=target is not None))
    # The mapped copy is the one that other processes share.
    return cache.load_program(key, resident=False) or program
