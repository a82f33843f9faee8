"""An engine with a simulated clock for the model of `support.write_model`. The option `fault` plants a cliff."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

LAYERS = {"stem": 2.0, "depthwise": 1.0, "activation": 0.5, "pointwise": 1.5}
now = 0.0


def clock():
    return now


def load(model, settings):
    global now
    now += 0.020
    settings.loaded()
    now += 0.030
    return Engine(Path(model).read_bytes(), settings.options)


class Engine:
    def __init__(self, model, options):
        self.fault, self.options = options.get("fault"), options
        self.names = [name for name in LAYERS if name.encode() in model]
        self.dynamic = b"height" in model
        self.scratch = [np.ones(40 * 2**20, np.uint8)] if self.fault == "scratch" else []
        self.seen = []

    def run(self, feed):
        global now
        x = next(iter(feed.values()))
        self.misbehave(x)
        self.last = [self.layer(name, x.shape) for name in self.names]
        self.seen.append(x.shape)
        now += (sum(layer["ms"] for layer in self.last) + (4.1 if self.fault == "overhead" else 0.1)) / 1e3
        return [x + (self.fault == "wrong")]

    def layers(self):
        return self.last

    def layer(self, name, shape):
        faults = {
            ("lost-kernel", "depthwise"): True,
            ("first-call", "stem"): not self.seen,
            ("repack", "pointwise"): True,
            ("resize", "stem"): self.seen[-1:] != [shape],
            ("unseen", "depthwise"): shape not in self.seen,
            ("dynamic", "activation"): self.dynamic,
            ("neighbour", "depthwise"): "stem" in self.names,
        }
        slow = faults.get((self.fault, name), False)
        kernel = "generic" if slow and self.fault == "lost-kernel" else "tuned"
        live_mb = 1 + 40 * (self.fault == "scratch" and name == "activation")
        ms = LAYERS[name] * (self.by_height(shape[2]) if self.fault == "by-height" else 1)
        return {"name": name, "ms": ms + 15 * slow, "kernel": kernel, "live_bytes": live_mb * 2**20}

    def by_height(self, height):
        """In line with the work, but for a slow size and a slow kernel from 48 on. A change of size costs extra."""
        if height % 8:
            raise ValueError("the height must be a multiple of 8")
        return height / 8 * (3 if height == 24 else 1) * (2 if height >= 48 else 1) + 50 * self.is_resized

    def misbehave(self, x):
        self.is_resized = self.seen[-1:] != [x.shape]
        if self.fault == "unseen" and x.shape not in self.seen:
            self.scratch.append(np.ones(2**20, np.uint8))
        if self.fault == "raise":
            raise ValueError("planted")
        if self.fault == "crash":
            print("last words", flush=True)
            os._exit(7)
        if self.fault == "hang":
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            Path(self.options["ids"] + ".part").write_text(f"{os.getpid()} {child.pid}")
            os.replace(self.options["ids"] + ".part", self.options["ids"])
            time.sleep(600)
