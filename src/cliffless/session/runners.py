"""What stands between a call's feed and a program: one `Runner`, or `Variants` of them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cliffless.runtime import boundary
from cliffless.runtime.context import Stop
from cliffless.runtime.executor import Executor
from cliffless.runtime.memory import CALLS_IN_PERIOD
from cliffless.runtime.program import Array, Json, Program
from cliffless.session.destinations import Bound, written_directly
from cliffless.session.inputs import as_array, check_names, with_checked_shape
from cliffless.session.loading import NO_VARIANT, Need, Variant

if TYPE_CHECKING:
    from cliffless.session.profiling import Profile

Feed: TypeAlias = Mapping[str, Any]
Load: TypeAlias = Callable[[Variant], Program | Need]
_MOST_VARIANTS = 64
_HIGHEST_BOUND = 1024


class Runner:
    _executor_type: Callable[[Program, int], Executor] = Executor

    def __init__(self, program: Program, threads: int):
        self.executor = self._executor_type(program, threads)
        self.inputs, self.outputs, self.metadata = program.inputs, program.outputs, program.metadata
        self._checks = [self._quick_check(port) for port in program.inputs]
        self._coded = [(i, port["details"]) for i, port in enumerate(program.outputs) if "codec" in port["details"]]
        self._vocabularies = [
            (index, boundary.Vocabulary(port["details"]["keys"]).positions)
            for index, port in enumerate(program.inputs)
            if port["details"].get("codec") == "vocabulary"
        ]
        self.executor.prepare()

    @staticmethod
    def _quick_check(port: Json) -> tuple[str, object, int, Callable[[Any], Any], object]:
        """What an array that needs no conversion has: its type, its rank, and the sizes of its fixed axes."""
        dims = tuple(port["dims"])
        fixed = [axis for axis, size in enumerate(dims) if size is not None]
        pick: Callable[[Any], Any] = itemgetter(*fixed) if fixed else len
        codec = port["details"].get("codec")
        dtype: object = None if codec else np.dtype(port["dtype"])
        if codec == "vocabulary":
            dtype = np.dtype(object)
        return port["name"], dtype, len(dims), pick, pick(dims)

    def run(self, feed: Feed, profile: Profile | None, stop: Stop | None, bound: Bound | None = None) -> list[Any]:
        arrays: list[Array] = []
        objects: list[Any] = []
        try:
            for name, dtype, rank, pick, sizes in self._checks:
                array = feed[name]
                if not (
                    type(array) is np.ndarray
                    and array.dtype is dtype
                    and array.ndim == rank
                    and pick(array.shape) == sizes
                    and array.flags.c_contiguous
                ):
                    break
                arrays.append(array)
            ready = len(arrays) == len(feed) == len(self._checks)
            for index, positions in self._vocabularies:
                arrays[index] = positions(arrays[index])
        except (LookupError, TypeError):
            ready = False
        if not ready:
            arrays = self._convert(feed, objects)
        into = bound and self._written_directly(bound, arrays)
        if profile is None:
            results = self.executor.run(arrays, objects, stop, None, into)
        else:
            results = profile.run(self.executor, arrays, objects, stop, into)
        for index, details in self._coded:
            results[index] = boundary.decode(details, results[index], objects)
        return results

    def release_memory(self) -> None:
        self.executor.release_memory()

    def _as_input(self, port: Json, value: Any, objects: list[Any]) -> Any:
        return as_array(port, value, objects)

    def _written_directly(self, bound: Bound, inputs: list[Any]) -> Bound:
        on_host = {index: buffer for index, buffer in bound.items() if isinstance(buffer, np.ndarray)}
        return written_directly(on_host, self.outputs, inputs)

    def _convert(self, feed: Feed, objects: list[Any]) -> list[Array]:
        check_names(self.inputs, feed)
        arrays = [self._as_input(port, feed.get(port["name"]), objects) for port in self.inputs]
        arrays = list(map(with_checked_shape, self.inputs, arrays))
        for index, positions in self._vocabularies:
            arrays[index] = positions(arrays[index])
        return arrays


def runner_for(program: Program, threads: int) -> Runner:
    if program.device != "cuda":
        return Runner(program, threads)
    from cliffless.session.gpu import GpuRunner

    return GpuRunner(program, threads)


def narrow(variant: Variant, need: Need, ports: list[Json], feed: Feed) -> Variant:
    """`variant`, and also what `need` asks of this feed.

    A rank mostly depends on no more than which axes are 1. So that a new length does not cost a compile, a shape
    is first known only that far, then to within a factor of two, and exactly only if the model still asks.
    """
    check_names(ports, feed)
    wanted = {*need.values, *need.shapes}
    arrays = {port["name"]: as_array(port, feed.get(port["name"]), []) for port in ports if port["name"] in wanted}
    shapes, least = dict(variant.shapes), dict(variant.least_shapes)
    for name in need.shapes:
        shape = arrays[name].shape
        powers = tuple(min(2 ** size.bit_length() // 2, _HIGHEST_BOUND) for size in shape)
        if name in shapes or least.get(name) == powers:
            shapes[name] = shape
        else:
            least[name] = powers if name in least else tuple(min(size, 2) for size in shape)
    return Variant(variant.values | {name: arrays[name].copy() for name in need.values}, shapes, least)


class _Recent:
    """The runners that calls have asked for most recently. Any number of threads may use it."""

    def __init__(self) -> None:
        self._known: OrderedDict[object, Runner | Variants] = OrderedDict()
        self._calls = 0
        self._used: set[object] = set()  # the keys of this period of calls

    def get(self, key: object, make: Callable[[], Runner | Variants]) -> Runner | Variants:
        # A runner in use never leaves the table, or a call in another thread would load it again.
        if (runner := self._known.get(key)) is None:
            runner = self._known.setdefault(key, make())
        with suppress(KeyError):  # other threads may have pushed it out
            self._known.move_to_end(key)
            while len(self._known) > _MOST_VARIANTS:
                self._known.popitem(last=False)
        self._used.add(key)
        self._calls += 1
        if self._calls >= CALLS_IN_PERIOD:
            used, self._used, self._calls = self._used, set(), 0
            self.release_memory(but=used)
        return runner

    def release_memory(self, but: Container[object] = ()) -> None:
        for key, runner in list(self._known.items()):
            if key not in but:
                runner.release_memory()


class Variants:
    """Loads a program for each variant that a call brings, and keeps the most recent ones."""

    def __init__(self, need: Need, load: Load, threads: int, variant: Variant, inputs: list[Json]):
        self.inputs, self.outputs = inputs, need.outputs
        self.metadata: Json = need.metadata
        self._need, self._load, self._threads, self._variant = need, load, threads, variant
        self._recent = _Recent()

    def run(self, feed: Feed, profile: Profile | None, stop: Stop | None, bound: Bound | None = None) -> list[Any]:
        variant = narrow(self._variant, self._need, self.inputs, feed)
        values = [(array.shape, array.tobytes()) for array in variant.values.values()]
        key = (*values, *variant.shapes.items(), *variant.least_shapes.items())
        runner = self._recent.get(key, lambda: make_runner(self._load, self._threads, variant, self.inputs))
        return runner.run(feed, profile, stop, bound)

    def release_memory(self) -> None:
        self._recent.release_memory()


class Overrides:
    """The runners for calls that feed inputs which have defaults.

    The usual program has every default folded in as a constant. Each set of them that is fed gets its own program.
    """

    def __init__(self, ports: list[Json], open_runner: Callable[[tuple[str, ...]], Runner | Variants]):
        self._names = frozenset(port["name"] for port in ports)
        self._open_runner = open_runner
        self._recent = _Recent()

    def runner_for(self, feed: Feed) -> Runner | Variants | None:
        """None if the feed leaves every default alone."""
        if not isinstance(feed, Mapping) or self._names.isdisjoint(feed):
            return None
        overridden = tuple(sorted(self._names.intersection(feed)))
        return self._recent.get(overridden, lambda: self._open_runner(overridden))

    def release_memory(self) -> None:
        self._recent.release_memory()


def make_runner(
    load: Load, threads: int, variant: Variant = NO_VARIANT, inputs: list[Json] | None = None
) -> Runner | Variants:
    found = load(variant)
    if isinstance(found, Need):
        return Variants(found, load, threads, variant, inputs or found.inputs)
    return runner_for(found, threads)
