"""Microseconds for one call on a one-node model, in cliffless and in ONNX Runtime, taking short turns."""

import os
import timeit
from functools import partial
from statistics import median

import numpy as np
import onnx.parser

import cliffless

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
CALLS, ROUNDS = 2000, 41
X = np.ones((1, 16), np.float32)
CASES = {
    "Relu, fixed shape": ("(float[1, 16] x) => (float[1, 16] y) { y = Relu(x) }", None, {"x": X}),
    "Relu, free batch, named output": ("(float[N, 16] x) => (float[N, 16] y) { y = Relu(x) }", ["y"], {"x": X}),
    "Add, two inputs": ("(float[N, M] x, float[N, M] z) => (float[N, M] y) { y = Add(x, z) }", None, {"x": X, "z": X}),
}


def main() -> None:
    import onnxruntime

    for name, (text, outputs, feed) in CASES.items():
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> main {text}').SerializeToString()
        calls = [partial(engine.InferenceSession(model).run, outputs, feed) for engine in (cliffless, onnxruntime)]
        rounds = [[timeit.timeit(call, number=CALLS) / CALLS * 1e6 for call in calls] for _ in range(ROUNDS)]
        ours, theirs = map(median, zip(*rounds))
        ratio = median(a / b for a, b in rounds)
        print(f"{name:32} cliffless {ours:5.2f}  onnxruntime {theirs:5.2f}  ratio {ratio:.2f}")


if __name__ == "__main__":
    main()
