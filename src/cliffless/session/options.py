"""The options of a session and of a call, with onnxruntime's names."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from cliffless.errors import InputError, UnsupportedError
from cliffless.session import refusals
from cliffless.session.edits import Edits
from cliffless.session.refusals import Refused
from cliffless.session.values import OrtValue


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class SessionOptions:
    """Settings for an `InferenceSession`, which copies them when it is made.

    - `intra_op_num_threads`: the most threads that one call uses. 0 takes the whole pool.
    - `extra_outputs`: names of inner values to return after the model's outputs.
    - `shape_hint`: the usual shape of the input, or a dict of them by name. It tunes, and restricts nothing.
    - `disabled_algorithms`: names of algorithms not to use, such as "winograd".
    - `precision`: "float32"; "bfloat16" for a CPU that has its instructions; or "float16" for a GPU.
    - `enable_cache`: whether to use the disk cache.
    - `enable_cpu_mem_arena`: whether to keep a call's working memory for later calls.
    - `enable_profiling`, `profile_file_prefix`: see `InferenceSession.end_profiling`.
    - `optimized_model_filepath`: where to write the model as ONNX, with these options' initializers and fixed axes.

    The other fields are onnxruntime's. They are accepted and have no effect.
    """

    __slots__ = (
        "_edits",
        "_entries",
        "disabled_algorithms",
        "enable_cache",
        "enable_cpu_mem_arena",
        "enable_mem_pattern",
        "enable_mem_reuse",
        "enable_profiling",
        "execution_mode",
        "execution_order",
        "extra_outputs",
        "graph_optimization_level",
        "inter_op_num_threads",
        "intra_op_num_threads",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "optimized_model_filepath",
        "precision",
        "profile_file_prefix",
        "shape_hint",
        "use_deterministic_compute",
        "use_per_session_threads",
    )

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.extra_outputs: Sequence[str] = []
        self.shape_hint: Mapping[str, Sequence[int]] | Sequence[int] | None = None
        self.disabled_algorithms: Iterable[str] = []
        self.precision = "float32"
        self.enable_cache = True
        self.enable_cpu_mem_arena = True
        self.enable_profiling = False
        self.profile_file_prefix = "cliffless_profile_"

        self.enable_mem_pattern = self.enable_mem_reuse = True
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.inter_op_num_threads = 0
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""
        self.optimized_model_filepath = ""
        self.use_deterministic_compute, self.use_per_session_threads = False, True
        self._entries: dict[str, str] = {}
        self._edits = Edits.none()

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SessionOptions.__slots__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        SessionOptions.__init__(self)
        for name, value in state.items():
            setattr(self, name, value.copy() if isinstance(value, list | dict | set | Edits) else value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InputError(f"these SessionOptions have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes every axis of this name."""
        self._edits.named_sizes[name] = _overriding_size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._edits.denoted_sizes[denotation.lower()] = _overriding_size(denotation, size)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces the model's initializer of this name, if it has one."""
        self._edits.add_initializer(name, value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Replaces initializers that the model must have. The files that held them are not read."""
        if len(names) != len(values):
            raise InputError(f"there are {len(names)} names and {len(values)} values; give one for each")
        for name, value in zip(names, values):
            self._edits.add_initializer(name, value)
            self._edits.required.add(name)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Gives the content of the files that the model's external data names."""
        if not len(names) == len(buffers) == len(lengths):
            raise InputError(f"there are {len(names)} names, {len(buffers)} buffers and {len(lengths)} lengths")
        for name, buffer, length in zip(names, buffers, lengths):
            content = np.frombuffer(buffer, np.uint8)
            if not 0 <= length <= content.size:
                raise InputError(f"the buffer for {name!r} has {content.size} bytes, not {length}")
            self._edits.files[name] = content[:length]

    def has_providers(self) -> bool:
        """Providers are given to the session, never to its options."""
        return False

    def register_custom_ops_library(self, path: str) -> None:
        raise UnsupportedError(f"cannot load {path}: libraries of custom operators run only in onnxruntime")

    add_provider = Refused(refusals.DEVICES)
    add_provider_for_devices = Refused(refusals.DEVICES)
    set_provider_selection_policy = Refused(refusals.DEVICES)
    set_provider_selection_policy_delegate = Refused(refusals.DEVICES)
    set_ep_context_data_read_func = Refused(refusals.COMPILED_MODELS)
    clear_ep_context_data_read_func = Refused(refusals.COMPILED_MODELS)
    set_load_cancellation_flag = Refused(refusals.LOAD_CANCELLATION)


def _overriding_size(name: str, size: int) -> int:
    if not name or not isinstance(size, int | np.integer) or not 0 <= size < 2**63:
        raise InputError(f"an override needs an axis's name and a whole number from 0 up, got {name!r} and {size!r}")
    return int(size)


class RunOptions:
    """Settings for one call. Setting `terminate` refuses new calls, and ends running ones after their step."""

    def __init__(self) -> None:
        self._stop_flag = np.zeros(1, np.int64)  # the driver reads it after each step
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}

    @property
    def terminate(self) -> bool:
        return bool(self._stop_flag[0])

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop_flag[0] = bool(value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy has a flag of its own."""
        vars(self).update(state, _stop_flag=state["_stop_flag"].copy())

    add_active_adapter = Refused(refusals.ADAPTERS)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InputError(f"these RunOptions have no entry {key!r}")
        return self._entries[key]


def asks_for_shrinkage(options: RunOptions, kind: str) -> bool:
    """Whether this kind is among the devices, as in "cpu:0;gpu:0", whose arenas are to be given back after the call."""
    devices = options._entries.get("memory.enable_memory_arena_shrinkage")
    return bool(devices) and any(device.partition(":")[0].strip() == kind for device in str(devices).split(";"))


class Settings(NamedTuple):
    """The options that change a compiled program, checked and in one spelling."""

    extra_outputs: tuple[str, ...]
    shape_hints: dict[str, tuple[int, ...]]  # "" stands for any input
    disabled: tuple[str, ...]
    subgraph: int = 0  # of a TFLite file
    overridden: tuple[str, ...] = ()  # inputs that are fed, though they have a default
    precision: str = "float32"
    gpu: str = ""  # such as "sm_90", for a program that runs on one
    use_tf32: bool = True
    device_id: int = 0  # which GPU loads the program

    @property
    def is_bfloat16(self) -> bool:
        return self.precision == "bfloat16"

    @classmethod
    def of(cls, options: SessionOptions) -> Settings:
        hint = options.shape_hint
        hints = {} if hint is None else hint if isinstance(hint, Mapping) else {"": hint}
        return cls(
            _names(options.extra_outputs, "extra_outputs"),
            {name: _hinted_shape(shape) for name, shape in hints.items()},
            tuple(sorted(_names(options.disabled_algorithms, "disabled_algorithms"))),
        )


def _names(names: object, field: str) -> tuple[str, ...]:
    listed: list[Any] = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise InputError(f"SessionOptions.{field} must be a list of names, got {names!r}")
    return tuple(dict.fromkeys(listed))


def _hinted_shape(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        sizes = (0,)
    if not all(0 < size < 2**31 for size in sizes):
        raise InputError(f"SessionOptions.shape_hint needs positive sizes, as in (1, 3, 640, 640); got {shape!r}")
    return sizes


def thread_count(options: SessionOptions) -> int:
    """A negative count means the default, as it does in onnxruntime."""
    try:
        return max(operator.index(options.intra_op_num_threads), 0)
    except TypeError:
        got = options.intra_op_num_threads
        raise InputError(f"SessionOptions.intra_op_num_threads must be a whole number, got {got!r}") from None
