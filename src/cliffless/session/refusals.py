"""The parts of onnxruntime's interface that cliffless lacks: why, and what to do instead."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from cliffless.errors import UnsupportedError

ADAPTERS = "cliffless loads no LoRA adapters. Feed the adapter's weights as inputs, or merge them into the model"
COMPILED_MODELS = "onnxruntime's compiled models and packages hold its own kernels. Use `cliffless compile`"
DEVICES = "cliffless has no plug-in providers or device objects. Name the CPU or CUDA provider in `providers`"
KERNEL_CHOICES = "cliffless chooses its own kernels. `cliffless explain` shows them"
LOAD_CANCELLATION = "a load ends only with Ctrl-C. Compile ahead of time to keep it short"
NATIVE_OBJECTS = "it belongs to onnxruntime's native module. Use `run`, `run_with_ort_values` or an `IOBinding`"
SPARSE_TENSORS = "cliffless takes no sparse inputs. Feed a dense array"


def refusal(name: str, reason: str) -> UnsupportedError:
    return UnsupportedError(f"{name} is not supported: {reason}")


class Refused:
    """A method of onnxruntime's that raises `UnsupportedError`."""

    def __init__(self, reason: str):
        self._reason = reason

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"{owner.__name__}.{name}"

    def __get__(self, instance: object, owner: type) -> Callable[..., NoReturn]:
        def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
            raise refusal(self._name, self._reason)

        return refuse
