"""What the engines with ONNX Runtime's interface have in common."""

from __future__ import annotations

import os
from typing import Any


def session_options(module: Any, settings: Any) -> Any:
    options = module.SessionOptions()
    options.intra_op_num_threads = settings.threads
    if settings.profile:
        options.enable_profiling = True
        options.profile_file_prefix = os.path.join(settings.scratch, "trace")
    return options


class SessionEngine:
    session: Any

    def inputs(self) -> list[tuple[str, str, Any]]:
        return [(each.name, each.type, each.shape) for each in self.session.get_inputs()]

    def output_names(self) -> list[str]:
        return [each.name for each in self.session.get_outputs()]

    def run(self, feed: dict[str, Any]) -> Any:
        return self.session.run(None, feed)

    def set_inputs(self, feed: dict[str, Any]) -> None:
        self.binding = self.session.io_binding()
        for name, array in feed.items():
            self.binding.bind_cpu_input(name, array)
        for output in self.session.get_outputs():
            self.binding.bind_output(output.name)

    def invoke(self) -> None:
        self.session.run_with_iobinding(self.binding)

    def get_outputs(self) -> Any:
        return self.binding.copy_outputs_to_cpu()

    def trace(self) -> Any:
        return self.session.end_profiling()
