"""`InferenceSession`."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from cliffless.errors import CliffError, InputError, ModelError, UnsupportedError, needs_package
from cliffless.runtime import container
from cliffless.runtime.cache import Cache
from cliffless.runtime.context import check_not_stopped
from cliffless.runtime.cpu import host_target_name
from cliffless.runtime.program import Array, Json
from cliffless.session import refusals
from cliffless.session.binding import IOBinding
from cliffless.session.inputs import check_names
from cliffless.session.opening import open_session
from cliffless.session.options import RunOptions, SessionOptions, asks_for_shrinkage
from cliffless.session.providers import CudaOptions, ProviderOptions, Providers, choose_provider, describe
from cliffless.session.refusals import Refused
from cliffless.session.runners import Overrides, Runner, Variants
from cliffless.session.source import ModelArgument, Source
from cliffless.session.values import ModelMetadata, NodeArg, OrtValue

if TYPE_CHECKING:
    from cliffless.session.background import Callback
    from cliffless.session.profiling import Profile

# Private in onnxruntime too, but libraries built on it read them.
_MIRRORED = ("_model_bytes", "_providers", "_provider_options", "_sess_options", "_inputs_meta", "_outputs_meta")


def _save_model(source: Source, options: SessionOptions) -> None:
    try:
        from cliffless.session.saving import save_model

        save_model(source, options)
    except ModuleNotFoundError as error:
        raise UnsupportedError(needs_package("optimized_model_filepath", error)) from error


class InferenceSession:
    """A model that is compiled and ready to run, at any size that its free axes allow.

    `path_or_bytes` is an ONNX or TFLite model, or the path of a .cliff file. Any number of threads may call `run` at
    once. Dropping the session, or closing it, frees its code, weights and working memory.
    """

    def __init__(
        self,
        path_or_bytes: ModelArgument,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ):
        """Further keywords are onnxruntime's, such as `disabled_optimizers`, and have no effect."""
        if sess_options is not None and not isinstance(sess_options, SessionOptions):
            kind = type(sess_options)
            raise InputError(f"sess_options must be cliffless.SessionOptions, got {kind.__module__}.{kind.__name__}")
        cuda = choose_provider(providers, provider_options)
        host_target_name()
        options = copy.copy(sess_options) or SessionOptions()
        source = Source.of(path_or_bytes, cache=Cache(enabled=options.enable_cache))
        source.edit(options._edits)
        if options._entries:
            from cliffless.session import config_entries

            config_entries.warn_of_ignored(options._entries)
            source.data_folder = config_entries.data_folder(options._entries)
        self.__open(source, options, cuda)
        if options.optimized_model_filepath:
            _save_model(source, options)

    # Private names are mangled, since programs subclass this and add names of their own.
    def __open(
        self, source: Source, options: SessionOptions, cuda: CudaOptions | None, compiled: bytes | None = None
    ) -> None:
        runner, open_runner, self.__cuda = open_session(source, options, cuda, compiled)
        if isinstance(runner, Variants):
            source.data = source.read()  # later calls compile, and the file may be gone by then
        self.__source, self.__options = source, options
        self.__device = "gpu" if self.__cuda else "cpu"
        self.__keeps_arena = options.enable_cpu_mem_arena or self.__cuda is not None
        self.__runner: Runner | Variants | None = runner
        self.__inputs, self.__outputs, self.__metadata = runner.inputs, runner.outputs, runner.metadata
        self.__mirror_private_names()
        overridable = runner.metadata.get("overridable")
        self.__overrides = Overrides(overridable, open_runner) if overridable else None
        if not self.__keeps_arena:
            self.__release_memory()
        self.__positions = {port["name"]: index for index, port in enumerate(runner.outputs)}
        self.__profile: Profile | None = None
        self.__write_profile: Callable[[], str | None] = str
        if options.enable_profiling:
            from cliffless.session.profiling import Profile

            self.__profile = Profile(options.profile_file_prefix)
            self.__write_profile = weakref.finalize(self, self.__profile.write)

    def __mirror_private_names(self) -> None:
        self._model_path = self.__source.path
        self._model_bytes = None if self.__source.path else self.__source.data
        self._provider_options = describe(self.__cuda)
        self._providers = list(self._provider_options)
        self._sess_options = copy.copy(self.__options)
        self._inputs_meta = list(map(NodeArg, self.__inputs))
        self._outputs_meta = list(map(NodeArg, self.__outputs))

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Returns the named outputs, or all of them for None, as new arrays. The inputs are left unchanged."""
        return self.__run(output_names, input_feed, run_options)

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callback,
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread runs the model, and then calls `callback(outputs, user_data, error)`.

        `error` is "" on success, and otherwise the message. The input arrays must stay unchanged until then.
        """
        from cliffless.session import background

        if not callable(callback):
            raise InputError(f"callback must be a function of (outputs, user_data, error), got {callback!r}")
        runner = self.__running()
        defaults = [port["name"] for port in self.__metadata.get("overridable", ())]
        feed = dict(input_feed)
        check_names(runner.inputs, {name: value for name, value in feed.items() if name not in defaults})
        names = [self.__outputs[position]["name"] for position in self.__positions_of(output_names or ())]
        background.start(partial(self.__run, names, feed, run_options), callback, user_data)

    def __run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None,
        buffers: Mapping[str, Array] | None = None,
    ) -> list[Any]:
        """An output may be written into its buffer, and is then that very array."""
        runner = self.__runner or self.__running()
        if run_options is not None:
            if not isinstance(run_options, RunOptions):
                raise InputError(f"run_options must be cliffless.RunOptions, got {type(run_options).__name__}")
            check_not_stopped(run_options)
        positions = None if output_names is None else self.__positions_of(output_names)
        if (overrides := self.__overrides) is not None:
            runner = overrides.runner_for(input_feed) or runner
        bound = dict(zip(self.__positions_of(buffers), buffers.values())) if buffers else None
        try:
            results = runner.run(input_feed, self.__profile, run_options, bound)
        finally:
            if not self.__keeps_arena or (run_options and asks_for_shrinkage(run_options, self.__device)):
                self.__release_memory()
        return list(map(results.__getitem__, positions)) if positions else results

    def __release_memory(self) -> None:
        for holder in self.__runner, self.__overrides:
            if holder is not None:
                holder.release_memory()

    def __running(self) -> Runner | Variants:
        if self.__runner is None:
            raise CliffError("this session is closed; make a new one")
        return self.__runner

    def __positions_of(self, names: Iterable[str]) -> list[int]:
        try:
            return list(map(self.__positions.__getitem__, names))
        except (KeyError, TypeError) as error:
            if isinstance(error, TypeError) or isinstance(names, str | Mapping):
                example = names if isinstance(names, str) else next(iter(self.__positions))
                raise InputError(f"output_names must be a list, as in [{example!r}], or None for all outputs") from None
            raise InputError(
                f"the model has no output {error.args[0]!r}. Its outputs are {', '.join(map(repr, self.__positions))};"
                " to get an inner value, name it in SessionOptions.extra_outputs"
            ) from None

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(port) for port in self.__inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(port) for port in self.__outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default. A call may feed them, or leave them out."""
        return [NodeArg(port) for port in self.__metadata.get("overridable", ())]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self.__metadata)

    def get_session_options(self) -> SessionOptions:
        return copy.copy(self.__options)

    def get_providers(self) -> list[str]:
        return list(describe(self.__cuda))

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return describe(self.__cuda)

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        """Opens the model again, if these providers put it elsewhere."""
        if (cuda := choose_provider(providers, provider_options)) != self.__cuda:
            self.__running()
            self.__open(self.__source, self.__options, cuda)

    def disable_fallback(self) -> None:
        """Has no effect: a call that fails on a GPU is never tried again on the CPU."""

    def enable_fallback(self) -> None:
        """Has no effect, as `disable_fallback` has none."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Has no effect: no graph is captured under a number."""

    get_input_epdevices = Refused(refusals.DEVICES)
    get_input_memory_infos = Refused(refusals.DEVICES)
    get_output_memory_infos = Refused(refusals.DEVICES)
    set_ep_dynamic_options = Refused(refusals.DEVICES)
    get_provider_graph_assignment_info = Refused(refusals.KERNEL_CHOICES)
    get_tuning_results = Refused(refusals.KERNEL_CHOICES)
    set_tuning_results = Refused(refusals.KERNEL_CHOICES)
    run_with_ortvaluevector = Refused(refusals.NATIVE_OBJECTS)

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    # These two bypass a subclass's `run`, as onnxruntime's do.
    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(lambda names, feed, buffers: self.__run(names, feed, run_options, buffers))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, InferenceSession.run(self, output_names, input_dict_ort_values, run_options)))

    def end_profiling(self) -> str:
        """Stops profiling, writes a Chrome trace of the calls so far, and returns its path, or "" if it was off."""
        self.__profile = None
        return self.__write_profile() or ""

    def get_profiling_start_time_ns(self) -> int:
        return self.__profile.started_at if self.__profile else 0

    def close(self) -> None:
        """Frees the code, the weights and the working memory, once the calls in progress have returned."""
        self.__runner = self.__overrides = None
        self.__source = copy.copy(self.__source)
        self.__source.data = self._model_bytes = None
        self.end_profiling()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> Json:
        """Holds the model, so that the receiver compiles for its own CPU, or else the compiled program."""
        runner, source = self.__running(), copy.copy(self.__source)
        compiled = None
        if isinstance(runner, Runner):
            if source.is_compiled or runner.metadata.get("external_files"):
                source.data = None
            else:
                with suppress(ModelError):  # the file has changed or is gone
                    source.data = source.read()
            if source.data is None:
                compiled = b"".join(container.encode(runner.executor.program))
        added = {
            name: value
            for name, value in vars(self).items()
            if not name.startswith("_InferenceSession__") and name not in _MIRRORED
        }
        return {"source": source, "options": self.__options, "cuda": self.__cuda, "compiled": compiled, "added": added}

    def __setstate__(self, state: Json) -> None:
        self.__open(state["source"], state["options"], state.get("cuda"), state["compiled"])
        if isinstance(self.__runner, Runner):
            self.__source.forget_if_on_disk()
        vars(self).update(state["added"])
