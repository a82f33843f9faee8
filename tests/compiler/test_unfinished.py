"""What a model's weights take of memory, in a first load and after it."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from cliffless.runtime.systems import system
from tests.building import compiled
from tests.formats.onnx.support import assemble, declare, read, single

LAYERS, WIDTH = 24, 2048
GROWTH = """
import re, sys, cliffless, cliffless.session.compiling, cliffless.formats.onnx.reader
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
cliffless.InferenceSession(sys.argv[1])
before = peak()
cliffless.InferenceSession(sys.argv[2])
print(peak() - before)
"""


def saved_layers(path, layers):
    constants, nodes = {}, []
    for layer in range(layers):
        constants[f"codes{layer}"] = np.full((WIDTH, WIDTH // 128, 128), layer, np.uint8)
        constants[f"scales{layer}"] = np.ones((WIDTH, WIDTH // 128), np.float32)
        inputs = [f"x{layer}", f"codes{layer}", f"scales{layer}"]
        sizes = {"K": WIDTH, "N": WIDTH, "bits": 8, "block_size": 128}
        nodes.append(helper.make_node("MatMulNBits", inputs, [f"x{layer + 1}"], domain="com.microsoft", **sizes))
    model = assemble(nodes, [declare("x0", np.float32([]), [1, WIDTH])], [f"x{layers}"], constants)
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    return path


@pytest.mark.skipif(system.NAME != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("no_cache", ["0", "1"])
def test_a_first_load_holds_the_weights_once(tmp_path, monkeypatch, no_cache):
    monkeypatch.setenv("CLIFFLESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CLIFFLESS_NO_CACHE", no_cache)
    models = [saved_layers(tmp_path / f"{layers}.onnx", layers) for layers in (1, LAYERS)]
    growth = int(subprocess.check_output([sys.executable, "-c", GROWTH, *models]))
    assert 0.8 < growth / (LAYERS * WIDTH**2) < 1.4


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("rows", "is_spare"), [(64, False), (4096, True)])
def test_only_a_large_table_is_left_out_of_memory(rows, is_spare, dtype):
    table = np.ones((rows, 1024), dtype)
    model, _ = single("Gather", table, np.array([1, 2]), fed=(1,))
    assert compiled(read(model).graph).program.spare_bytes == table.nbytes * is_spare
