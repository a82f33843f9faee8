"""cliffless as an ONNX backend: `cliffless.backend.prepare(model).run(inputs)`."""

from cliffless.compat.backend import Backend as _Backend

__all__ = ["is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]

is_compatible = _Backend.is_compatible
prepare = _Backend.prepare
run = run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
