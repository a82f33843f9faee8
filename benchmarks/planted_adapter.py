"""ONNX Runtime with a planted slowdown: after each call it spins for a share of that call's time.

    cliffless compare zoo:mobilenetv2 --engine benchmarks/planted_adapter.py \\
        --engine benchmarks/planted_adapter.py,extra=0.1
"""

import time

import onnxruntime


def load(model, settings):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    session = onnxruntime.InferenceSession(model, options)
    extra = float(settings.options.get("extra", 0))

    def run(feed):
        start = time.perf_counter()
        outputs = session.run(None, feed)
        end = start + (time.perf_counter() - start) * (1 + extra)
        while time.perf_counter() < end:
            pass
        return outputs

    return run
