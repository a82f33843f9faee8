"""The faces of other runtimes: onnxruntime, LiteRT and `onnx.backend`."""
