"""The ONNX reader. `reader.read` is the way in, and `operators/` has a function for each operator."""
