"""The entries of `SessionOptions.add_session_config_entry` that decide what a session opens, or that it cannot obey."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
# A program may depend on these, unlike on the entries that only tune ONNX Runtime. Each has what happens here instead.
_NOT_OBEYED = {
    "session.disable_cpu_ep_fallback": "what has no GPU kernel still runs on the CPU; `cliffless explain` lists it",
    "session.intra_op_thread_affinities": "threads are not pinned; set the process's affinity",
    "session.collect_node_memory_stats_to_file": "no file is written; `cliffless profile` gives each layer's memory",
    "ep.context_enable": "no model is written; `cliffless compile` writes a compiled one",
}


def data_folder(entries: Mapping[str, str]) -> str | None:
    """Where the model's external data lies, if not beside it."""
    folder = entries.get(_DATA_FOLDER)
    return os.path.abspath(folder) if folder else None


def warn_of_ignored(entries: Mapping[str, str]) -> None:
    for key, instead in _NOT_OBEYED.items():
        if entries.get(key, "") not in ("", "0"):
            warnings.warn(f"cliffless ignores the entry {key}: {instead}", stacklevel=3)
